import os
import platform
from pathlib import Path

import pytest
import torch
from helpers import using_plan
from plans import IS_IN_DEVICE_MEMORY, PLANS

import torch_xla
import torch_xla.debug.metrics as met

if platform.machine() != "x86_64":  # Else the tests of our products would not reach them.
    os.environ.setdefault("LAZULI_DISABLE", "library_products")


def pytest_collection_modifyitems(items):
    """The files beside this one are the longest, and would keep one worker busy at the end."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)


@pytest.fixture(autouse=True)
def _clean_slate():
    """Each test starts seeded, with no precision chosen, no graph known and counters at zero."""
    torch.manual_seed(0)
    torch_xla._lazuli.choose_product_precision(None)
    torch_xla._lazuli.reload_settings()
    met.clear_all()


@pytest.fixture
def device():
    return torch_xla.device()


@pytest.fixture(params=["device"] if IS_IN_DEVICE_MEMORY else PLANS)
def plan(request):
    with using_plan(request.param):
        yield request.param
