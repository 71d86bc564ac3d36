"""Trains a small Llama with PyTorch's own `fully_shard` and tensor parallelism, and resumes it.

    CPU_NUM_DEVICES=4 python fully_sharded_llama.py --tensor-parallel 2 --checkpoint saved
    CPU_NUM_DEVICES=2 python fully_sharded_llama.py --checkpoint saved --steps 40

Only `main` and its launch name the device.
"""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

import torch_xla


@dataclasses.dataclass(frozen=True)
class Sizes:
    vocabulary: int = 250
    width: int = 64
    head: int = 16
    layers: int = 2
    batch: int = 8  # Of all replicas together.
    length: int = 32


def rotate(x: Tensor) -> Tensor:
    length, head = x.shape[-2:]
    speeds = 1e4 ** -(torch.arange(0, head, 2, device=x.device) / head)
    angles = torch.outer(torch.arange(length, device=x.device), speeds).repeat(1, 2)
    a, b = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-b, a], -1) * angles.sin()


class Attention(nn.Module):
    def __init__(self, width: int, head: int) -> None:
        super().__init__()
        self.head = head
        self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, width // 2, bias=False) for _ in range(2))

    def forward(self, x: Tensor) -> Any:
        q, k, v = (
            f(x).unflatten(-1, (-1, self.head)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        y = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True, enable_gqa=True)
        return self.out(y.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: Tensor) -> Any:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self, width: int, head: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.attention, self.mlp = Attention(width, head), Mlp(width)

    def forward(self, x: Tensor) -> Any:
        x = x + self.attention(self.attention_norm(x))
        return x + self.mlp(self.mlp_norm(x))


class Llama(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.width)
        self.blocks = nn.Sequential(*(Block(sizes.width, sizes.head) for _ in range(sizes.layers)))
        self.norm = nn.RMSNorm(sizes.width)
        self.output = nn.Linear(sizes.width, sizes.vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> Any:
        return self.output(self.norm(self.blocks(self.embedding(tokens))))


def split_layers(model: Llama, mesh: DeviceMesh) -> None:
    """Tensor parallelism. Between attention and MLP each replica has a part of the sequence."""
    whole = PrepareModuleInput(input_layouts=Shard(1), desired_input_layouts=Replicate())
    plan = {
        "embedding": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
        "blocks.*.*_norm": SequenceParallel(),
        "blocks.*.attention": whole,
        "blocks.*.attention.[qkv]": ColwiseParallel(),
        "blocks.*.attention.out": RowwiseParallel(output_layouts=Shard(1)),
        "blocks.*.mlp": whole,
        "blocks.*.mlp.gate": ColwiseParallel(),
        "blocks.*.mlp.up": ColwiseParallel(),
        "blocks.*.mlp.down": RowwiseParallel(output_layouts=Shard(1)),
        "norm": SequenceParallel(),
        "output": ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate()),
    }
    parallelize_module(model, mesh, plan)


class Trainer:
    """Without a mesh, it trains the whole model on the CPU."""

    def __init__(self, sizes: Sizes, mesh: DeviceMesh | None = None) -> None:
        torch.manual_seed(0)
        self.sizes, self.mesh, self.model, self.steps = sizes, mesh, Llama(sizes), 0
        if mesh is not None:
            if mesh["tensor"].size() > 1:
                split_layers(self.model, mesh["tensor"])
            for module in *self.model.blocks, self.model:
                fully_shard(module, mesh=mesh["data"])
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-3, foreach=True)

    def batch(self) -> Tensor:
        """Rows that count upwards from random starts: this replica's share of them."""
        sizes, source = self.sizes, torch.Generator().manual_seed(self.steps)
        starts = torch.randint(sizes.vocabulary, (sizes.batch, 1), generator=source)
        text = (starts + torch.arange(sizes.length + 1)) % sizes.vocabulary
        if self.mesh is None:
            return text
        share = text.chunk(self.mesh["data"].size())[self.mesh.get_local_rank("data")]
        return share.to(self.mesh.device_type)

    def step(self) -> Tensor:
        """Gives the loss of the whole batch."""
        text = self.batch()
        loss = F.cross_entropy(self.model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps += 1
        loss = loss.detach()
        if self.mesh is not None:
            dist.all_reduce(loss, dist.ReduceOp.AVG, self.mesh.get_group("data"))
        return loss

    def state_dict(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        parts = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        set_state_dict(self.model, self.optimizer, **parts)
        self.steps = state["steps"]


def make_mesh(device: str, tensor_parallel: int) -> DeviceMesh:
    shape = dist.get_world_size() // tensor_parallel, tensor_parallel
    return init_device_mesh(device, shape, mesh_dim_names=("data", "tensor"))


def main(_: int, args: argparse.Namespace) -> None:
    dist.init_process_group("xla", init_method="xla://")
    trainer = Trainer(Sizes(), make_mesh("xla", args.tensor_parallel))
    if args.checkpoint and args.checkpoint.exists():
        dcp.load({"trainer": trainer}, checkpoint_id=args.checkpoint)
    while trainer.steps < args.steps:
        loss = trainer.step()
        if dist.get_rank() == 0 and trainer.steps % 5 == 0:
            print(f"step {trainer.steps}: loss {loss.item():.4f}")
    if args.checkpoint:
        dcp.save({"trainer": trainer}, checkpoint_id=args.checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--tensor-parallel", type=int, default=1)
    parser.add_argument("--checkpoint", type=Path)
    torch_xla.launch(main, (parser.parse_args(),))
