"""Trains a Llama of 7 billion weights on made-up text, sharded over all devices.

To see whether it fits on eight H100s before renting them:

    lazuli compile --target h100 --devices 8 --steps 2 examples/llama_7b.py
"""

import argparse
import functools

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from torch_xla.distributed.fsdp.wrap import transformer_auto_wrap_policy
from torch_xla.experimental.spmd_fully_sharded_data_parallel import SpmdFullyShardedDataParallel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--length", type=int, default=2048, help="tokens for each device")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()

    xr.use_spmd()
    count = xr.global_runtime_device_count()
    mesh = xs.Mesh(range(count), (count,), ("fsdp",))

    def shard_batch(output: torch.Tensor | dict[str, torch.Tensor], mesh: xs.Mesh) -> None:
        batch = output if isinstance(output, torch.Tensor) else output["logits"]
        xs.mark_sharding(batch, mesh, ("fsdp", None, None))

    model = SpmdFullyShardedDataParallel(
        LlamaForCausalLM(LlamaConfig(num_hidden_layers=options.layers, use_cache=False)),
        mesh=mesh,
        shard_output=shard_batch,
        auto_wrap_policy=functools.partial(
            transformer_auto_wrap_policy, transformer_layer_cls={LlamaDecoderLayer}
        ),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    for step in range(options.steps):
        tokens = torch.randint(model.config.vocab_size, (count, options.length)).to("xla")
        xs.mark_sharding(tokens, mesh, ("fsdp", None))
        with torch.autocast("xla", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch_xla.sync()
        print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
