"""Sparse tensors: what is recorded, what goes to the CPU, and training with sparse gradients."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    assert_close,
    assert_same_as_cpu,
    counted,
    executions,
    fallbacks,
    kernels_run,
    new_graphs,
    run_python,
    using_plan,
    using_threads,
)
from plans import IS_IN_DEVICE_MEMORY
from torch import nn
from torch.utils._pytree import tree_map_only

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
on_the_host = pytest.mark.skipif(IS_IN_DEVICE_MEMORY, reason="Tests the CPU's own kernels.")


def matrix(layout, rows=7, columns=5, density=0.4, dtype=torch.float32):
    """Its second row is empty."""
    is_kept = torch.rand(rows, columns) < density
    is_kept[1] = False
    return (torch.randn(rows, columns, dtype=dtype) * is_kept).to_sparse(layout=layout)


def uncoalesced():
    indices = torch.tensor([[6, 0, 6, 3], [4, 1, 4, 0]])
    return torch.sparse_coo_tensor(indices, torch.randn(4), (7, 5))


def dense(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.fixture(params=["device"] if IS_IN_DEVICE_MEMORY else ["wait", "device"])
def memory(request):
    with using_plan(request.param):
        yield request.param


def recorded_ops(a, x):
    return (
        torch.sparse.mm(a, x),
        a @ x[:, 0],
        a.t() @ (a @ x),
        F.linear(x.t(), a),
        torch.addmm(x[0], a, x, beta=0.5, alpha=2),
        x[0, 0].expand(a.shape) + a,
        (-a * 2).to_dense(),
    )


@pytest.mark.parametrize("layout", [COO, CSR, CSC, None], ids=str)
def test_products_and_their_gradients_are_recorded(layout, memory):
    a = matrix(layout) if layout else uncoalesced()
    assert_same_as_cpu(recorded_ops, a, dense(5, 3))
    assert fallbacks() == []
    assert executions() == 1


@pytest.mark.parametrize("reduction", ["sum", "mean", "amax", "amin"])
def test_products_with_a_reduction(reduction, memory):
    a = matrix(CSR).requires_grad_()
    assert_same_as_cpu(lambda a, x: torch.sparse.mm(a, x, reduction), a, dense(5, 3))
    assert fallbacks() == []


def test_the_largest_term_is_chosen_before_it_is_rounded(memory):
    a = torch.tensor([[1, 1 + 2**-7]]).bfloat16().to_sparse_csr().requires_grad_()
    x = torch.tensor([[1 + 2**-6], [1 + 2**-7]]).bfloat16().requires_grad_()
    assert_same_as_cpu(lambda a, x: torch.sparse.mm(a, x, "amax"), a, x)


@pytest.mark.parametrize("layout", [COO, CSR], ids=str)
def test_weights_of_edges_get_their_gradient_in_the_step(layout, memory):
    def propagate(pattern, weights, x):
        if layout == COO:
            a = torch.sparse_coo_tensor(pattern.indices(), weights, (7, 5), is_coalesced=True)
        else:
            a = torch.sparse_csr_tensor(
                pattern.crow_indices(), pattern.col_indices(), weights, (7, 5), device=x.device
            )
        return torch.sparse.mm(a, x)

    pattern = matrix(layout)
    assert_same_as_cpu(propagate, pattern, dense(pattern._nnz()), dense(5, 3))
    assert fallbacks() == []


def test_coalescing_known_indices_does_not_cut_the_step(memory):
    def convert(a):
        return (a * 2).coalesce(), a.to_sparse_csr(), a.to_sparse_csr().to_sparse_coo()

    assert_same_as_cpu(convert, uncoalesced())
    assert fallbacks() == ["aten::_coalesce"]
    a = uncoalesced().to("xla")
    met.clear_all()
    torch.sparse_coo_tensor(a._indices(), a._values().exp(), a.shape).coalesce()
    assert executions() == 0


@on_the_host
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 70])
def test_the_kernel_on_a_graph_of_coras_size(dtype, width):
    a = matrix(CSR, 2708, 1433, density=0.01, dtype=dtype)
    x = torch.randn(1433, width, dtype=dtype, requires_grad=True)
    with using_plan("wait"), using_threads(3):
        assert_same_as_cpu(torch.sparse.mm, a, x)
    assert "sparse_product" in kernels_run()


@on_the_host
def test_the_kernel_sums_16_bits_in_float32(device):
    a, x = matrix(CSR, 40, 300).bfloat16(), torch.randn(300, 20).bfloat16()
    with using_plan("wait"):
        assert_close(a.to(device) @ x.to(device), (a.float() @ x.float()).bfloat16())
    assert "sparse_product" in kernels_run()


@pytest.mark.parametrize("place", [[[7], [0]], [[0], [5]], [[-1], [0]]])
def test_an_entry_out_of_range_raises(place, memory, device):
    a = torch.sparse_coo_tensor(place, [1.0], (7, 5), device=device, check_invariants=False)
    with pytest.raises(RuntimeError, match="has an entry in"):
        (a @ torch.ones(5, 2, device=device)).cpu()


@pytest.mark.parametrize("layout", [COO, CSR], ids=str)
def test_invalid_calls_raise(layout, device):
    a = matrix(layout).to(device)
    with pytest.raises(RuntimeError, match="same device"):
        a @ torch.ones(5, 2)
    with pytest.raises(RuntimeError, match="same device"):
        a.cpu() @ torch.ones(5, 2, device=device)
    with pytest.raises(RuntimeError):
        a @ torch.ones(4, 2, device=device)
    with pytest.raises(NotImplementedError):
        a.cumsum(0)
    with pytest.raises(RuntimeError, match="crow_indices"):
        torch.sparse_csr_tensor([0, 2], [0], [1.0], (1, 1), device=device, check_invariants=True)


def test_other_ops_run_on_the_cpu_and_are_counted():
    def uncommon(a, b, x):
        blocks = x.to_sparse_bsr((2, 2))
        return torch.sparse.softmax(a, 1), a @ b.t(), a.add_(b), blocks, blocks @ x, a * b

    assert_same_as_cpu(uncommon, matrix(COO), matrix(COO), torch.randn(4, 4))
    assert {"aten::_sparse_softmax", "aten::_to_sparse_bsr", "aten::add"} <= set(fallbacks())


@pytest.mark.parametrize("layout", [COO, CSR], ids=str)
def test_values_are_a_view(layout):
    def write(a):
        values = a.values()
        a.mul_(2)
        values[0] = 9
        a.detach().neg_()
        return values

    assert_same_as_cpu(write, matrix(layout))


@pytest.mark.parametrize("layout", [COO, CSR], ids=str)
def test_moving_copying_saving_and_printing(layout, device):
    a = matrix(layout)
    model = nn.Module()
    model.weight, model.adjacency = nn.Parameter(a.clone()), nn.Buffer(a.clone())
    model.to(device)
    assert type(model.adjacency) is torch.Tensor
    assert (model.weight.device, model.weight.layout) == (device, layout)
    assert f"device='{device}'" in repr(model.adjacency)
    assert_close(copy.deepcopy(model.adjacency), a)
    for save in torch.save, xm.save:
        save(model.state_dict(), file := io.BytesIO())
        file.seek(0)
        loaded = torch.load(file)
        assert loaded["weight"].is_xla == (save is torch.save)
        model.load_state_dict(loaded)
    assert_close(model.double().cpu().weight, a.double())


def test_the_name_of_the_type(device):
    a = matrix(COO).to(device)
    assert a.type() == "torch.xla.sparse.FloatTensor"
    assert a.double().type(a.type()).dtype == torch.float32


def test_a_second_device():
    code = """
        import torch, torch_xla
        for layout in torch.sparse_coo, torch.sparse_csr:
            a = torch.eye(3).to_sparse(layout=layout).to("xla:0").to("xla:1")
            for x in a.clone(), a * 2, a.t(), a * a, a @ torch.ones(3, 2, device="xla:1"):
                assert x.device.index == 1 and x.to_dense().sum().item() in (3, 6)
    """
    run_python(code, PJRT_DEVICE="CPU", CPU_NUM_DEVICES="2")


class Tables(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.words = nn.Embedding(rows, 8, padding_idx=0, sparse=True)
        self.means = nn.EmbeddingBag(rows, 8, sparse=True, padding_idx=1)
        self.sums = nn.EmbeddingBag(rows, 8, mode="sum", sparse=True)

    def forward(self, ids):
        offsets = torch.tensor([0, 3, 3, 10]).to(ids.device)
        weights = torch.linspace(0, 1, ids.numel()).to(ids.device)
        bags = self.means(ids) * self.sums(ids.flatten(), offsets, weights)
        return (self.words(ids).sum(1) + self.words(ids[:, 0]) + bags).square().mean()


def train(device, make_optimizer, rows=20, steps=4):
    """Gives the model and the optimizer's state, and how many graphs there were after each step."""
    torch.manual_seed(0)
    model = Tables(rows).to(device)
    optimizer = make_optimizer(model.parameters())
    graphs = []
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randint(12, (4, 5)).to(device)).backward()
        optimizer.step()
        torch_xla.sync()
        graphs.append(new_graphs())
    return (model.state_dict(), optimizer.state_dict()["state"]), graphs


OPTIMIZERS = {
    "sgd": lambda p: torch.optim.SGD(p, lr=0.1),
    "sparse_adam": lambda p: torch.optim.SparseAdam(p, lr=0.1, maximize=True),
    "adagrad": lambda p: torch.optim.Adagrad(p, lr=0.1, lr_decay=0.1, foreach=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_with_sparse_gradients_is_one_steady_graph(name, memory, device):
    got, graphs = train(device, OPTIMIZERS[name])
    assert (fallbacks(), executions()) == ([], 4)
    assert graphs[1] == graphs[-1]
    assert_close(got, train("cpu", OPTIMIZERS[name])[0])


def test_momentum_of_sparse_gradients(device):
    def make(parameters):
        return torch.optim.SGD(parameters, lr=0.1, momentum=0.9, nesterov=True)

    got, want = (train(where, make, steps=8)[0] for where in (device, "cpu"))
    assert_close(*tree_map_only(torch.Tensor, torch.Tensor.to_dense, (got, want)))


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("sparse_dims", [1, 2])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_coalesced_gradient(name, sparse_dims, share):
    def step(weight, grad):
        weight.grad = grad
        OPTIMIZERS[name]([weight]).step()

    grad = (torch.randn(6, 4) * (torch.rand(6, 4) < share)).to_sparse(sparse_dims)
    assert_same_as_cpu(step, torch.randn(6, 4), grad)


@pytest.mark.filterwarnings("ignore:.*(TorchScript|torch.jit)")
def test_adagrad_can_still_be_scripted():
    from torch.distributed.optim import _FunctionalAdagrad

    assert torch.jit.script(_FunctionalAdagrad) is _FunctionalAdagrad


@on_the_host
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_large_table_is_updated_in_place(name, device):
    with using_plan("wait"):
        train(device, OPTIMIZERS[name], rows=10_000)
    assert counted("SlicesSaved") > 0


def test_padding_leaves_no_row_in_the_gradient(device):
    table = nn.Embedding(5, 2, padding_idx=0, sparse=True).to(device)
    table(torch.tensor([0, 3, 0, 3, 1], device=device)).sum().backward()
    grad = table.cpu().weight.grad.coalesce()
    assert (grad.indices().tolist(), grad.values().tolist()) == ([[1, 3]], [[1, 1], [2, 2]])


def test_a_bad_index_leaves_the_table_as_it_was(memory, device):
    table = nn.Embedding(10_000, 8, sparse=True).to(device)
    before = table.weight.detach().cpu()
    optimizer = torch.optim.SGD(table.parameters(), lr=1, momentum=0.9)

    def step(shift):
        optimizer.zero_grad()
        table(torch.arange(3, device=device) + shift).square().sum().backward()
        optimizer.step()
        return table.weight.detach().cpu()

    with pytest.raises(IndexError):
        step(9_998)
    assert torch.equal(table.weight.cpu(), before)
    assert_close(step(0)[:3], -before[:3])


def test_a_compiled_embedding_gives_a_sparse_gradient(device):
    table, rows = nn.Embedding(1000, 16, sparse=True), torch.randint(1000, (64,))
    own = copy.deepcopy(table).to(device)
    compiled = torch.compile(own, backend="openxla")
    for _ in range(3):
        table(rows).square().sum().backward()
        compiled(rows.to(device)).square().sum().backward()
    assert own.weight.grad.is_sparse
    assert_close(own.weight.grad.to_dense(), table.weight.grad.to_dense())
