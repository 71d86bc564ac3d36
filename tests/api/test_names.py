"""Each public name of PyTorch/XLA is offered, or else docs/api.md says that it is not."""

import pkgutil
import re
from pathlib import Path

import pytest

import torch_xla
from torch_xla._internal.unsupported import _Placeholder

HERE = Path(__file__).parent
SECTION = (HERE.parents[1] / "docs/api.md").read_text().split("## What is not")[1].split("\n## ")[0]
LISTED = re.findall(r"`(.*?)`", " ".join(re.findall(r"^\|(.*?)\|", SECTION, re.MULTILINE)))


def public_names():
    text = re.sub(r"#.*", "", (HERE / "pytorch_xla_names.txt").read_text())
    for module, names in re.findall(r"^(\S+):(.*(?:\n .*)*)", text, re.MULTILINE):
        yield module
        yield from (f"{module}.{name}" for name in names.split())


def resolve(name):
    return pkgutil.resolve_name(f"torch_xla.{name}")


def test_a_name_is_offered_or_listed():
    refused = [name for name in public_names() if isinstance(resolve(name), _Placeholder)]
    assert "experimental.custom_kernel.flash_attention" in refused
    prefixes = tuple(f"{entry}." for entry in LISTED)
    assert [name for name in refused if not f"{name}.".startswith(prefixes)] == []


@pytest.mark.parametrize("entry", LISTED)
def test_what_is_listed_is_refused(entry):
    calls = {"use_spmd": torch_xla.runtime.use_spmd}
    with pytest.raises(NotImplementedError, match="is not supported"):
        if "(" in entry:
            eval(entry, calls)
        elif callable(found := resolve(entry)):
            found(None, None, None)
        else:
            found.any_function()
