"""`XlaFullyShardedDataParallel`, against one eager process that sees the whole batch."""

import copy

import pytest
import torch
from helpers import assert_close
from torch import nn

import torch_xla.runtime as xr
from torch_xla.distributed.fsdp import XlaFullyShardedDataParallel as FSDP
from torch_xla.distributed.fsdp import (
    checkpoint_module,
    consolidate_sharded_ckpts,
    consolidate_sharded_model_checkpoints,
    consolidate_sharded_state_dicts,
)

from . import sharded_gpt as gpt
from .jobs import in_replicas


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    return folder, in_replicas(gpt.train_and_resume, 3, "fsdp", folder, {})


def test_it_trains_and_resumes_along_eagers_curve(trained):
    gpt.check_curve(trained[1])


def test_flattened_in_device_memory(tmp_path):
    options = {"flatten_parameters": True}
    results = in_replicas(gpt.train_and_resume, 2, "fsdp", tmp_path, options, plan="device")
    gpt.check_curve(results)
    check_consolidated(consolidate_sharded_model_checkpoints(tmp_path / "fsdp-")[0], results)


def check_consolidated(state, results):
    model = gpt.GPT(**gpt.SMALL)
    model.load_state_dict(state)
    assert_close(model(gpt.tokens_at(0)[:, 1:]), results[0][2])


def test_the_command_consolidates_for_the_plain_model(trained, tmp_path):
    folder, results = trained
    whole = tmp_path / "whole.pth"
    consolidate_sharded_ckpts.main([f"--ckpt_prefix={folder}/fsdp-", f"--save_path={whole}"])
    check_consolidated(torch.load(whole)["model"], results)


def edit(path, change):
    file = torch.load(path)
    change(file)
    torch.save(file, path)


def edit_metadata(**fields):
    return lambda path: edit(path, lambda file: file["shard_metadata"].update(fields))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "rank 1 is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "cannot be read"),
        (lambda path: torch.save({"model": print}, path), "running its code"),
        (lambda path: edit(path, lambda file: file["model"].popitem()), "lacks"),
        (edit_metadata(rank=0), "both the shard of rank 0"),
        (edit_metadata(world_size=4), "one of 4 shards"),
        (edit_metadata(exchanges=1), "another step"),
        (edit_metadata(format_version=2), "format version 2"),
    ],
)
def test_a_bad_set_of_shards_is_refused(damage, message, trained, tmp_path):
    for path in trained[0].iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    damage(tmp_path / "fsdp-1.pth")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        consolidate_sharded_model_checkpoints(tmp_path / "fsdp-")
    assert not list(tmp_path.glob("*consolidated*"))


def test_each_replica_holds_its_share():
    for held, _ in in_replicas(gpt.memory, 4, "fsdp"):
        assert 0.75 <= held < 0.8  # A quarter of the parameters and of two moments.


def test_gradients_are_those_of_the_whole_batch():
    in_replicas(_check_gradients, 2)


def _loss(model, tokens):
    return model(tokens[:, :-1]).float().square().mean()


def _freeze(model):
    model.blocks[0].requires_grad_(False)
    model.blocks[1].qkv.bias.requires_grad_(False)


def _recompute(model):
    for block in model.blocks:
        checkpoint_module(block)


def _check_gradients():
    for options, prepare in [
        ({}, None),
        ({}, _freeze),
        ({}, _recompute),
        ({"shard_param_on_dim_0": True}, None),
        ({"reshard_after_forward": False}, None),
        ({"auto_wrap_policy": None, "disable_reshard_on_root": False}, None),
    ]:
        plain, model = gpt.GPT(**gpt.SMALL), gpt.GPT(**gpt.SMALL)
        if prepare:
            prepare(plain), prepare(model)
        model = FSDP(model, **{"auto_wrap_policy": gpt.BY_BLOCK, **options})
        with model.no_sync():
            _loss(model, gpt.own_part(gpt.tokens_at(0))).backward()
        assert model.params_with_grad == []
        _loss(model, gpt.own_part(gpt.tokens_at(1))).backward()
        (_loss(plain, gpt.tokens_at(0)) + _loss(plain, gpt.tokens_at(1))).backward()

        assert all(whole.untyped_storage().nbytes() == 0 for whole in model.full_params)
        for name, share in model.get_original_names_and_sharded_parameters():
            want = plain.get_parameter(name).grad
            if want is None:
                assert share.grad is None
                continue
            length = share.numel()
            padded = nn.functional.pad(want.flatten(), (0, 2 * length - want.numel()))
            assert_close(share.grad.flatten(), padded.view(2, length)[xr.global_ordinal()])


def test_compute_dtype_leaves_the_shares_in_float32():
    plain, tokens = gpt.GPT(**gpt.SMALL).bfloat16(), gpt.tokens_at(0)[:, 1:]
    model = FSDP(gpt.GPT(**gpt.SMALL), compute_dtype=torch.bfloat16, auto_wrap_policy=gpt.BY_BLOCK)
    logits = model(tokens.to("xla"))
    logits.sum().backward()
    assert_close(logits, plain.to("xla")(tokens.to("xla")).cpu())
    assert {(p.dtype, p.grad.dtype) for p in model.parameters()} == {(torch.float32,) * 2}


def test_a_model_on_meta_gets_values_and_keeps_its_buffers():
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5))
    model, x = FSDP(model), torch.randn(8, 3)
    plain = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5))
    state = consolidate_sharded_state_dicts([model.state_dict()], model.get_shard_metadata())
    plain.load_state_dict(state)
    assert plain[0].weight.std() > 0.1
    assert_close((model(x.to("xla")), model[1].running_mean), (plain(x), plain[1].running_mean))


def test_misuse_is_refused():
    wrapped = FSDP(nn.Linear(2, 2))
    for call, error, message in [
        (lambda: FSDP(wrapped), RuntimeError, "wrapped already"),
        (lambda: FSDP(nn.ModuleList([nn.Linear(2, 2)])), RuntimeError, "no forward"),
        (lambda: FSDP(nn.LazyLinear(2)), ValueError, "no shape yet"),
        (lambda: FSDP(nn.Linear(2, 2), compute_dtype=torch.int8), ValueError, "compute_dtype"),
        (lambda: FSDP(nn.Linear(2, 2), sharding_world_size=2), ValueError, "sharding_world_size"),
        (lambda: FSDP(nn.Linear(2, 2), flatten=True), TypeError, "flatten"),
        (lambda: copy.deepcopy(wrapped), TypeError, "state_dict"),
    ]:
        with pytest.raises(error, match=message):
            call()
