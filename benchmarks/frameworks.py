"""Times transformers' Trainer and `generate` on pretrained models, in eager PyTorch and on "xla".

Each contender is its own process, with the default settings. They take turns at bursts, the first
of which is a warm-up, and the median of the bursts' ratios counts. The models are downloaded.
"""

import argparse
import copy
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time

BATCH_SIZE, LENGTH, STEPS_PER_BURST, NEW_TOKENS = 8, 64, 2, 32


def distilbert_trainer(device, end_burst):
    """Trainer with its defaults: fused AdamW, clipping and dropout."""
    import torch
    import transformers

    class Bursts(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            if state.global_step % STEPS_PER_BURST == 0:
                model.classifier.bias.cpu()  # Waits for the step.
                end_burst(STEPS_PER_BURST, None)

    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilbert-base-uncased"
    )
    rows = torch.randint(1000, 30000, (4096, LENGTH))
    data = [{"input_ids": x, "attention_mask": x > 0, "labels": x[0] % 2} for x in rows]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, per_device_train_batch_size=BATCH_SIZE, report_to=[], disable_tqdm=True
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=data, callbacks=[Bursts])
        assert trainer.args.device.type == device
        trainer.train()


def distilgpt2_generate(device, end_burst):
    """Greedy search. Each prompt is as long as the last result, so no cache length comes twice."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model = copy.deepcopy(model).to(device)  # Eager is slower on weights that are a mapped file.
    for length in itertools.count(8, NEW_TOKENS):
        prompt = torch.randint(50000, (1, length)).to(device)
        tokens = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
        )
        end_burst(NEW_TOKENS, tokens.tolist())


def contend(workload, device, referee):
    """Sends each burst's seconds per unit and its result, and waits to be told to go on."""
    os.environ["USE_TORCH_XLA"] = str(int(device == "xla"))
    import torch
    import transformers

    if device == "xla":
        import torch_xla  # noqa: F401

    def end_burst(units, result):
        nonlocal start
        referee.send(((time.perf_counter() - start) / units, result))
        if not referee.recv():
            raise SystemExit
        start = time.perf_counter()

    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    start = time.perf_counter()
    workload(device, end_burst)


def race(workload, rounds):
    context = multiprocessing.get_context("spawn")
    pipes = []
    for device in ("cpu", "xla"):
        ours, theirs = context.Pipe()
        context.Process(target=contend, args=(workload, device, theirs), daemon=True).start()
        theirs.close()
        ours.recv()
        pipes.append(ours)

    def burst(pipe):
        time.sleep(0.25)  # Lets the other's spinning workers fall asleep.
        pipe.send(True)
        return pipe.recv()

    pairs = []
    for _ in range(rounds):
        (eager, want), (lazuli, got) = map(burst, pipes)
        if got != want:
            raise SystemExit(f"{workload.__name__} gave {got} on xla, but {want} in eager.")
        pairs.append((eager, lazuli))
    for pipe in pipes:
        pipe.send(False)
    ratios = [eager / lazuli for eager, lazuli in pairs]
    eager, lazuli = (statistics.median(times) * 1e3 for times in zip(*pairs, strict=True))
    print(
        f"{workload.__name__:20} eager {eager:7.1f} ms   xla {lazuli:7.1f} ms   "
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only workloads whose name contains this")
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 31), metavar="1..30")
    args = parser.parse_args()
    for workload in (distilbert_trainer, distilgpt2_generate):
        if args.k in workload.__name__:
            race(workload, args.rounds)


if __name__ == "__main__":
    main()
