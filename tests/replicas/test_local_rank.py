"""Code for CUDA calls a replica's device by its local rank."""

import io
import os

import pytest
import torch
import torch.distributed as dist
from helpers import run_python
from torch.nn.parallel import DistributedDataParallel

from .jobs import in_replicas


def _follow_the_tutorial():
    rank = int(os.environ["LOCAL_RANK"])
    device = torch.device(torch.accelerator.current_accelerator().type, rank)
    torch.accelerator.set_device_index(rank)
    dist.init_process_group(dist.get_default_backend_for_device(device), device_id=device)

    x = torch.full((1, 2), rank * 2.0, device=device)
    assert x.to(device) is x and x.to(device, torch.float32) is x
    model = torch.nn.Linear(2, 1, bias=False).to(device)
    model = DistributedDataParallel(model, device_ids=[rank])
    model(x).sum().backward()
    assert model.module.weight.grad.tolist() == [[1, 1]]

    file = io.BytesIO()
    torch.save(x.cpu(), file)
    made = [
        torch.load(io.BytesIO(file.getvalue()), map_location=device),
        torch.randn(2, device=device, generator=torch.Generator(device)),
        torch.eye(2).to_sparse_csr().to(device),
        torch.compile(lambda x: x + torch.ones(2, device=device), backend="openxla")(x),
    ]
    with pytest.raises(RuntimeError, match="no device xla:2"):
        x.to("xla:2")
    return {str(tensor.device) for tensor in (x, *made)}, torch.accelerator.current_device_index()


def test_it_is_another_name_for_the_replicas_device():
    assert in_replicas(_follow_the_tutorial, 2, PJRT_DEVICE="CPU") == [({"xla:0"}, 0)] * 2


def test_under_torchrun_it_serves_from_the_first_op():
    code = "import torch, torch_xla; print(torch.ones(1, device='xla:1').device)"
    assert run_python(code, RANK="3", WORLD_SIZE="4", LOCAL_RANK="1").stdout == "xla:0\n"
