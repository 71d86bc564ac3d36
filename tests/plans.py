"""The ways in which a step can run, by the variables that choose them."""

import os

IS_IN_DEVICE_MEMORY = (
    os.environ.get("PJRT_DEVICE", "CPU") != "CPU" or os.environ.get("LAZULI_MEMORY") == "device"
)


def _variables(plan="auto", compile="background", memory="auto"):
    return {"LAZULI_PLAN": plan, "LAZULI_COMPILE": compile, "LAZULI_MEMORY": memory}


PLANS = {
    "auto": _variables(),
    "wait": _variables(compile="wait"),
    "xla": _variables(plan="xla"),
    "aten": _variables(plan="aten"),
    "device": _variables(memory="device"),
}
