"""How the time to compile a training step for an H100 grows with a model's depth.

    python depth.py [--model llama] [--layers 4 48] [--width 256] [--whole]

It needs no GPU, but the compiler of `lazuli compile`, and transformers. The time is the CPU
time of the first steps, with recording and ptxas. `--whole` adds each step as one program,
and not in pieces. Launches and kernels are those of a mean step.
"""

import argparse
import json
import os
import re
import subprocess
import sys


def build(name, layers, width, batch, length):
    """A model, and a function that gives its loss."""
    import torch
    import transformers

    heads = width // 64
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    if name != "gpt2":
        sizes["intermediate_size"] = width * (3 if name == "llama" else 4)
    config = transformers.AutoConfig.for_model(name, vocab_size=8192, use_cache=False, **sizes)
    kind = "AutoModelForMaskedLM" if name == "bert" else "AutoModelForCausalLM"
    model = getattr(transformers, kind).from_config(config)
    tokens = torch.randint(8192, (batch, length))
    return model, lambda to: model(tokens.to(to), labels=tokens.to(to)).loss


def train(options):
    import torch

    import torch_xla

    model, loss_on = build(
        options.model, options.layers[0], options.width, options.batch, options.length
    )
    model.to("xla").train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=options.fused)

    @torch_xla.compile(full_graph=False)
    def step():
        with torch.autocast("xla", torch.bfloat16):
            loss = loss_on("xla")
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    start = sum(os.times()[:4])
    for _ in range(options.steps):
        step()
    print(f"CPU seconds: {sum(os.times()[:4]) - start}", file=sys.stderr)


def measure(layers, steps, form):
    script = [__file__, *sys.argv[1:], "--layers", str(layers), "--train"]
    process = subprocess.run(
        [sys.executable, "-m", "torch_lazuli", "compile", "--json", f"--steps={steps}", *script],
        env=os.environ | {"LAZULI_DISABLE": "repeats" if form == "whole" else ""},
        capture_output=True,
        text=True,
    )
    if process.returncode != 0:
        sys.exit(process.stderr)
    report = json.loads(process.stdout)
    programs = report["programs"]
    launches = sum(each["runs"] for each in programs)
    kernels = sum(
        each["runs"] * (each["kernels"] + sum(each["library_calls"].values())) for each in programs
    )
    seconds = float(re.search(r"CPU seconds: (\S+)", process.stderr)[1])
    return (
        f"{layers} | {form} | {seconds:.1f} | {len(programs)} | "
        f"{launches / steps:.0f} | {kernels / steps:.0f} | {report['peak_bytes'] / 2**20:.0f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=["llama", "gpt2", "bert"], default="llama")
    parser.add_argument("--layers", type=int, nargs="+", default=[4, 48])
    for name, default in {"width": 256, "batch": 8, "length": 512, "steps": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--fused", action="store_true", help="AdamW(fused=True)")
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--train", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        return train(options)
    print("| Layers | Form | CPU time, s | Programs | Launches | Kernels | Memory, MiB |")
    print("|---|---|---|---|---|---|---|")
    for layers in options.layers:
        for form in ["pieces", "whole"][: 1 + options.whole]:
            print(f"| {measure(layers, options.steps, form)} |", flush=True)


if __name__ == "__main__":
    main()
