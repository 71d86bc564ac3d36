"""Memory that the host cannot touch, which `LAZULI_MEMORY=device` makes of the CPU plugin's."""

import gc
import re

import pytest
import torch
from helpers import assert_close, assert_same_as_cpu, compiles, fallbacks, using_plan
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.distributed.parallel_loader as pl
from torch_xla import backends

MB = 2**20


@pytest.fixture(autouse=True)
def _in_device_memory():
    with using_plan("device"):
        yield


def transferred():
    """The bytes that went up and down since the last call."""
    torch_xla.sync(wait=True)
    counts = tuple(met.counter_value(f"Bytes{way}Device") or 0 for way in ("To", "From"))
    met.clear_counters()
    return counts


def bytes_in_use():
    gc.collect()
    torch_xla.sync(wait=True)
    return xm.get_memory_info()["bytes_used"]


def trainer(device, optimizer_class):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.BatchNorm1d(256), nn.GELU(), nn.Linear(256, 10))
    optimizer = optimizer_class(model.to(device).parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        torch_xla.sync()
        return loss

    return step, model


@pytest.mark.parametrize("optimizer_class", [torch.optim.SGD, torch.optim.AdamW])
def test_a_steady_step_transfers_its_batch_and_its_scalars(optimizer_class, device):
    batches = [(torch.randn(32, 64), torch.randint(10, (32,))) for _ in range(8)]
    eager, _ = trainer("cpu", optimizer_class)
    step, model = trainer(device, optimizer_class)
    for i, (x, y) in enumerate(batches):
        transferred()
        met.clear_all()
        loss = step(x, y)
        up, down = transferred()
        if i >= 3:
            assert 0 < up - x.nbytes - y.nbytes <= 1024
            assert (down, compiles()) == (0, 0)
            assert met.metric_data("InputOutputAliasCount")[1] >= len(list(model.parameters()))
        assert loss.item() == pytest.approx(eager(x, y).item(), rel=1e-4)
        assert transferred() == (0, 4)


def test_an_upload_starts_at_once_and_is_a_copy(device):
    source = torch.ones(1000)
    x = source.to(device)
    assert met.counter_value("BytesToDevice") == 4000
    source.zero_()
    assert (x + 1).sum().item() == 2000


def test_a_loader_prefetches_to_the_device(device):
    batches = iter(pl.MpDeviceLoader([torch.full((100,), float(i)) for i in range(3)], device))
    got = list(batches)
    assert transferred() == (1200, 0)
    assert [batch.mean().item() for batch in got] == [0, 1, 2]
    assert transferred()[0] < 400


def test_an_update_takes_the_old_buffer(device):
    x = torch.ones(4 * MB).to(device)
    before = bytes_in_use()
    for _ in range(3):
        x.add_(1)
        assert bytes_in_use() == before
    assert met.metric_data("InputOutputAliasCount")[1] == 3
    assert x[-1].item() == 4


def test_a_buffer_that_is_still_needed_is_not_donated(device):
    def program(x):
        x = x + 0
        results = []
        for _ in range(3):
            torch_xla.sync()
            results.append(x.clone() if len(results) % 2 else x * 1)
            x.mul_(2)
        return x, results

    assert_same_as_cpu(program, torch.randn(5))


def test_one_storage_as_several_types_and_shapes(device):
    def program(x):
        x = x + 0
        for write in (
            lambda: x.view(torch.int32).add_(1),
            lambda: x.view(-1)[3:9].mul_(2),
            lambda: x.view(torch.uint8)[0, :4].zero_(),
            lambda: x.t().cumsum_(0),
        ):
            torch_xla.sync()
            write()
        return x

    assert_same_as_cpu(program, torch.randn(4, 6))


def test_a_fallback_goes_through_the_host_with_only_its_operands(device):
    big, small = torch.randn(MB), torch.randn(4, 4)
    on_device = big.to(device), small.to(device)
    transferred()
    got = torch.linalg.svdvals(on_device[1] * 2) + on_device[0][:4]
    torch_xla.sync(wait=True)
    assert fallbacks() == ["aten::_linalg_svd"]
    assert max(transferred()) < 1024
    assert_close(got, torch.linalg.svdvals(small * 2) + big[:4])


def test_reading_a_little_of_much_transfers_little(device):
    x = torch.arange(4 * MB, device=device)
    transferred()
    assert x[1000:1003].tolist() == [1000, 1001, 1002]
    assert transferred()[1] == 24


def test_a_failed_check_loses_no_donated_input(device):
    weights, index = torch.ones(4).to(device), torch.tensor([2]).to(device)
    for _ in range(2):
        weights.add_(weights[index * 1])
        torch_xla.sync()
    index.fill_(9)
    torch_xla.sync()
    with pytest.raises(IndexError, match="out of bounds"):
        weights.add_(weights[index * 1])
        torch_xla.sync(wait=True)
    assert weights.tolist() == [4] * 4


def test_memory_statistics_follow_the_buffers(device):
    before = bytes_in_use()
    x = torch.zeros(MB, device=device)
    assert bytes_in_use() == before + 4 * MB
    del x
    assert bytes_in_use() == before
    assert xm.get_memory_info()["peak_bytes_used"] >= before + 4 * MB


def test_tensors_outlive_a_change_of_memory(device):
    x = torch.arange(4.0, device=device) + 1
    torch_xla.sync()
    with using_plan("auto"):
        x.mul_(2)
        torch_xla.sync()
    assert (x + 1).tolist() == [3, 5, 7, 9]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_products_keep_their_factors_narrow(dtype, device):
    a, b = torch.randn(8, 16).to(dtype), torch.randn(16, 4).to(dtype)
    product = a.to(device) @ b.to(device)
    (line,) = (x for x in xm.get_stablehlo([product]).splitlines() if "dot_general" in x)
    element = "bf16" if dtype == torch.bfloat16 else "f16"
    assert f"(tensor<8x16x{element}>, tensor<16x4x{element}>) -> (tensor<8x4xf32>)" in line
    assert_close(product, a @ b)


def precision_of_a_product(device):
    x = torch.randn(4, 4).to(device)
    return re.search(r"#stablehlo<precision (\w+)>", xm.get_stablehlo([x @ x]))[1].lower()


@pytest.mark.parametrize(
    ("torchs", "ours"), [("highest", "highest"), ("high", "high"), ("medium", "default")]
)
def test_float32_products_follow_torchs_precision(torchs, ours, device):
    torch.set_float32_matmul_precision(torchs)
    try:
        assert precision_of_a_product(device) == backends.get_mat_mul_precision() == ours
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("precision", ["default", "high"])
def test_a_chosen_precision_outranks_torchs_and_can_be_put_back(precision, device):
    before = backends.get_mat_mul_precision()
    backends.set_mat_mul_precision(precision)
    assert precision_of_a_product(device) == precision
    backends.set_mat_mul_precision(before)
    assert precision_of_a_product(device) == "highest"


@pytest.mark.parametrize("is_checked", [False, True])
@pytest.mark.parametrize("place", [lambda i: i, lambda i: (slice(None), i)], ids=["row", "column"])
def test_a_write_at_a_changing_index_copies_no_cache(device, tmp_path, place, is_checked):
    def step(cache, i, x, order):
        x = x.index_select(0, order * 1) if is_checked else x
        cache[place(i)] += x
        cache[place(i + 1)] = x

    cache, want = torch.zeros(41, 41, 33).to(device), torch.zeros(41, 41, 33)
    x, order = torch.randn(41, 33), torch.randperm(41)
    torch_xla.set_custom_compile_options({"xla_dump_to": tmp_path})
    try:
        for i in range(3):
            step(cache, i, x.to(device), order.to(device))
            step(want, i, x, order)
            torch_xla.sync(wait=True)
    finally:
        torch_xla.set_custom_compile_options({})
    if is_checked:
        step(cache, 1, x.to(device), order.to(device) + 1)
        with pytest.raises((IndexError, RuntimeError), match="index_select"):
            torch_xla.sync(wait=True)
    assert_close(cache, want)
    reports = [path.read_text() for path in tmp_path.glob("*buffer-assignment.txt")]
    temporaries = re.findall(r"size (\d+), preallocated-temp", "".join(reports))
    assert reports and all(int(size) < want.nbytes for size in temporaries)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_write_through_a_view_of_bools_keeps_the_other_bytes(device, dtype):
    want, flags = torch.arange(12).to(dtype).view(3, 4), torch.tensor([True, False])
    packed = want.to(device)
    for i in range(2):
        packed.view(torch.bool)[i, :2] = flags.to(device)
        want.view(torch.bool)[i, :2] = flags
        torch_xla.sync()
    assert torch.equal(packed.cpu(), want)
