"""Importing changes just what docs/patches.md lists, and PyTorch still needs each change."""

import re
from pathlib import Path

import pytest
import torch
from helpers import run_python

PAGE = Path(__file__).parents[2] / "docs" / "patches.md"

# Each works as Lazuli is imported, and fails without its patch. If it no longer does, PyTorch has
# changed under the patch, which may have become needless.
USES = {
    "devices": "torch.optim.Adam([x.requires_grad_()], fused=True); x.sum().backward();"
    " torch.nn.utils.clip_grad_norm_([x], 1, foreach=True)",
    "accelerator": "from unittest import mock\n"
    "with mock.patch.dict('os.environ', PJRT_DEVICE='CPU'):"
    " assert torch.accelerator.current_accelerator().type == 'xla'",
    "dlpack": "assert torch.from_dlpack(x.__dlpack__()).tolist() == [1] * 4",
    "benchmark": "from torch.utils.benchmark import Timer; import torch_xla.debug.metrics as met;"
    " steps = lambda: (met.metric_data('ExecuteTime') or [0])[0];"
    " assert Timer('x * x', timer=steps, globals={'x': x}).timeit(3).mean == 1",
    "seeding": "draw = lambda: (torch.manual_seed(1), torch.rand(3, device='xla').tolist())[1];"
    " assert draw() == draw()",
    "serialization": "a, b = copy.deepcopy([x, x[1:]]); a += 1; assert b[0].item() == 2",
    "sparse_optimizers": "table = torch.nn.Embedding(3, 2, sparse=True).to('xla');"
    " table(x.long()).sum().backward(); torch.optim.SparseAdam(table.parameters()).step();"
    " assert not torch_xla._lazuli.counters().get('aten::_coalesce')",
    "type_names": "assert x.long().type(x.type()).dtype == x.dtype",
    "encoder": "layer = torch.nn.TransformerEncoderLayer(4, 2, batch_first=True);"
    " model = torch.nn.TransformerEncoder(layer, 1).eval().requires_grad_(False).to('xla');"
    " padding = torch.tensor([[False, True]], device='xla');"
    " assert not model(x.expand(1, 2, 4), src_key_padding_mask=padding)[0, 1].any()",
    "flex_attention": "from torch.nn.attention.flex_attention import flex_attention as attend;"
    " assert attend(*[x.view(1, 1, 1, 4)] * 3).sum().item() == 4",
    "nested_tensors": "n = torch.nested.as_nested_tensor([x[None]], layout=torch.jagged);"
    " torch.nn.functional.scaled_dot_product_attention(n, n, n)",
    "default_compiler": "assert torch.compile(torch.neg)(x).sum().item() == -4",
    "device_mesh": "torch.distributed.init_process_group('xla', init_method='xla://');"
    " torch.distributed.init_device_mesh('xla', (1,)).get_group()",
    "recomputation": "from torch._prims.rng_prims import run_and_save_rng_state as run;"
    " run(torch.ops.aten.rand_like.default, x)",
}


def test_the_page_lists_every_function_that_is_replaced():
    changed = run_python(
        """
        import sys, torch, torch._prims.rng_prims

        def contents():
            owners = {n: m for n, m in sys.modules.items() if n.partition(".")[0] == "torch"}
            owners |= {
                f"{name}.{key}": kind
                for name, module in owners.items()
                for key, kind in vars(module).items()
                if isinstance(kind, type) and kind.__module__ == name
            }
            owners["torch.Tensor"] = torch.Tensor
            return {(name, key): x for name, o in owners.items() for key, x in vars(o).items()}

        before = contents()
        import torch_xla
        known = {name for name, _ in before}
        for (name, key), x in contents().items():
            inherits = name in ("torch.Tensor", "torch.storage.UntypedStorage")
            old = before.get((name, key), None if inherits else x)
            if name in known and old is not x and (callable(x) or isinstance(x, staticmethod)):
                print(key)
    """,
        PJRT_DEVICE="",
    ).stdout.split()
    listed = re.findall(r"`torch[\w.]*\.(\w+)`", PAGE.read_text().partition("## Other")[0])
    newer = {x for x in listed if x.startswith("_accelerator_") and not hasattr(torch._C, x)}
    assert set(changed) == set(listed) - newer - {"xla"}  # That module is added.


@pytest.mark.parametrize("is_patched", [True, False])
def test_each_patch_is_needed_and_works(is_patched):
    outcomes = run_python(f"""
        import copy, functools, importlib.abc, importlib.machinery, sys, torch

        class WithoutPatches(importlib.abc.MetaPathFinder, importlib.abc.Loader):
            def find_spec(self, name, path, target=None):
                if name == "torch_xla._internal.patches" and {not is_patched}:
                    return importlib.machinery.ModuleSpec(name, self)

            def exec_module(self, module):
                module.install = lambda: None

        sys.meta_path.insert(0, WithoutPatches())
        import torch_xla
        for name, use in {USES!r}.items():
            try:
                exec(use, globals() | {{"x": torch.ones(4).to("xla")}})
                print(name)
            except Exception as error:
                print(name, repr(error), file=sys.stderr)
    """)
    assert outcomes.stdout.split() == (list(USES) if is_patched else []), outcomes.stderr


def test_the_allocator_is_pytorchs_own_on_the_users_threads():
    run_python("""
        import torch, torch_xla
        torch.ones(4, device="xla").cumsum(0).cpu()
        with torch.profiler.profile(profile_memory=True) as profile:
            torch.empty(1 << 20, dtype=torch.uint8)
        assert max(event.cpu_memory_usage for event in profile.events()) == 1 << 20
    """)


def test_the_kernels_package_takes_the_device_only_with_its_patch():
    run_python("""
        import importlib, pytest
        kernelize = importlib.import_module("kernels._internals.layer.kernelize")
        with pytest.raises(ValueError, match="xla"):
            kernelize._validate_device_type("xla")
        import torch_xla
        kernelize._validate_device_type("xla")
    """)
