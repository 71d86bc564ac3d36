"""Reads profiles with XProf's converters, which `make test` installs in build/."""

import json
import os
from pathlib import Path

from helpers import run_python

_CONVERT = """
    import json
    from xprof.convert._pywrap_profiler_plugin import xspace_to_tools_data

    def convert(tool, **options):
        data, is_ok = xspace_to_tools_data([{path!r}], tool, options)
        assert is_ok, data
        return json.loads(data)

    trace = convert("trace_viewer@", resolution="0")
    for event in trace["traceEvents"]:
        if event.get("name") in {clicked!r}:
            details = convert(
                "trace_viewer@",
                event_name=event["name"],
                start_time_ms=str(event["ts"] / 1e3),
                duration_ms=str(event["dur"] / 1e3),
                unique_id=str(event["args"]["uid"]),
            )
            event["args"] = next(e["args"] for e in details["traceEvents"] if e.get("ph") == "X")
    print(json.dumps([trace, convert("overview_page")]))
"""


def profiles_in(folder):
    return sorted(folder.glob("plugins/profile/*/*.xplane.pb"))


def read(path, clicked=()):
    """The trace viewer's events, each with its "row", and the overview page's tables.

    Only the events whose names are in `clicked` have all their arguments.
    """
    packages = [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1] / "build/zoo-packages")]
    code = _CONVERT.format(path=str(path), clicked=clicked)
    output = run_python(code, PYTHONPATH=os.pathsep.join(filter(None, packages))).stdout
    trace, overview = json.loads(output)
    events = [event for event in trace["traceEvents"] if event]
    rows = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = [e | {"row": rows[e["pid"], e["tid"]]} for e in events if e["ph"] == "X"]
    return spans, overview
