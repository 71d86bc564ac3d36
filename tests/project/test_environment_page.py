"""The generated table of environment variables."""

import re
import runpy
from pathlib import Path

from torch_lazuli.variables import VARIABLES
from torch_xla._internal.environment import NOT_OFFERED

ROOT = Path(__file__).parents[2]
LOOK_UP = re.compile(r'(?:getenv\(|environ\.\w+\(|environ\[|is_on\()\s*"([A-Z]\w+)"')
OUR_NAME = re.compile(r'"((?:LAZULI|PJRT|PT_XLA|XLA)_[A-Z0-9_]*[A-Z0-9])"')


def sources():
    for pattern in ("csrc/**/*.cpp", "csrc/**/*.h", "torch_xla/**/*.py", "torch_lazuli/**/*.py"):
        for path in ROOT.glob(pattern):
            if path.name not in ("variables.py", "xla_env_vars.py"):  # These only list names.
                yield path.read_text()


def test_every_variable_is_described():
    used = {
        name for text in sources() for rule in (LOOK_UP, OUR_NAME) for name in rule.findall(text)
    }
    assert {"LAZULI_PLAN", "PJRT_DEVICE", "TF_CPP_MIN_LOG_LEVEL"} <= used
    missing = used - {variable.name for variable in VARIABLES} - NOT_OFFERED.keys()
    missing = {name for name in missing if not name.startswith("LAZULI_TEST_")}
    assert not missing, "Describe them in torch_lazuli/variables.py."


def test_every_described_variable_is_in_the_code():
    code = "".join([*sources(), (ROOT / "tools/installed_torch.py").read_text()])
    assert [variable.name for variable in VARIABLES if variable.name not in code] == []


def test_the_page_is_current(capsys):
    runpy.run_path(str(ROOT / "tools/environment_variables.py"), run_name="__main__")
    page = (ROOT / "docs/environment.md").read_text()
    assert page == capsys.readouterr().out, (
        "Run: python tools/environment_variables.py > docs/environment.md"
    )
