"""Writes the table of environment variables.

python tools/environment_variables.py > docs/environment.md
"""

from torch_lazuli.variables import VARIABLES, Variable
from torch_xla._internal.environment import NOT_OFFERED

_HEAD = """\
# Environment variables

Set them before the device's first use. An unknown `LAZULI_*` variable or value raises an error.
`lazuli doctor` lists those that are set. Those under "No effect" are PyTorch/XLA's, and get a
warning. `tools/environment_variables.py` generates this page from `torch_lazuli/variables.py`.

| Topic | Variable | Default | Meaning |
|---|---|---|---|"""


def main() -> None:
    ignored = [Variable("No effect", name, "", advice) for name, advice in NOT_OFFERED.items()]
    print(_HEAD)
    previous = ""
    for topic, name, default, meaning in [*VARIABLES, *ignored]:
        cells = [topic if topic != previous else "", f"`{name}`", default and f"`{default}`"]
        print(f"| {' | '.join(cells)} | {meaning.removesuffix('.')} |")
        previous = topic


if __name__ == "__main__":
    main()
