"""How the time to compile a training step grows with depth, with `scan_layers` and without.

    python scan_layers.py [--h100] [--layers 4 48] [--optimizer sgd] [--plain]

It compiles for XLA's CPU plugin in device memory or, with no GPU, for an H100. Each line is a
process of its own, and the time is the CPU time of its first step less that of its third.
`--plain` adds the same model as a Python loop.
"""

import argparse
import functools
import json
import os
import re
import subprocess
import sys


def train(options):
    import torch
    from workloads import _Block

    import torch_xla
    from torch_xla.experimental.scan_layers import scan_layers

    class Block(_Block):
        def forward(self, x):
            return super().forward(x, functools.partial(attention, is_causal=True))

    attention = torch.nn.functional.scaled_dot_product_attention
    torch.manual_seed(0)
    embedding, head = torch.nn.Embedding(512, options.width), torch.nn.Linear(options.width, 512)
    blocks = [Block(options.width, options.width // 64) for _ in range(options.layers[0])]
    model = torch.nn.Sequential(embedding, *blocks, head).to("xla")
    text = torch.randint(512, (4, 65)).to("xla")
    optimizer = {
        "none": lambda _: None,
        "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.01),
        "adamw": torch.optim.AdamW,
    }[options.optimizer](model.parameters())

    def step():
        model.zero_grad()
        x = text[:, :-1]
        logits = model(x) if options.train == "plain" else head(scan_layers(blocks, embedding(x)))
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        if optimizer:
            optimizer.step()
        torch_xla.sync(wait=True)
        return loss

    (text + 1).cpu()  # The compiler starts up.
    times = []
    for _ in range(3):
        start, loss = sum(os.times()[:4]), step()
        times.append(sum(os.times()[:4]) - start)
    loss = "" if options.h100 else f"{loss.item():.6f}"
    print("result:", json.dumps([times[0] - times[2], loss]), file=sys.stderr)


def measure(options, layers, form):
    script = [__file__, *sys.argv[1:], "--layers", str(layers), "--train", form]
    dry_run = ["-m", "torch_lazuli", "compile", "--steps=4"] if options.h100 else []
    process = subprocess.run(
        [sys.executable, *dry_run, *script],
        env=os.environ | ({} if options.h100 else {"LAZULI_MEMORY": "device"}),
        capture_output=True,
        text=True,
    )
    result = re.search(r"result: (.+)", process.stderr)
    if not result:
        sys.exit(process.stdout + process.stderr)
    return json.loads(result[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, nargs="+", default=[4, 48])
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--optimizer", choices=["none", "sgd", "adamw"], default="sgd")
    parser.add_argument("--h100", action="store_true")
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--train", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        return train(options)
    print("| Form | Layers | CPU time, s | Ratio | Third loss |\n|---|---|---|---|---|")
    for form in ["scan_layers", "plain"][: 1 + options.plain]:
        first = None
        for layers in options.layers:
            seconds, loss = measure(options, layers, form)
            first = first or seconds
            print(
                f"| {form} | {layers} | {seconds:.1f} | {seconds / first:.2f} | {loss} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
