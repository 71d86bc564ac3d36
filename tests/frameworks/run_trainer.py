"""transformers' Trainer follows a plain CPU loop, and the model saves and generates as it does."""

import torch
import transformers
from transformers import AutoModelForCausalLM

STEPS, LEARNING_RATE = 4, 1e-3
TOKENS = torch.randint(2, 50, (4, 8), generator=torch.Generator().manual_seed(0))
# Nothing predicts the first token, yet Trainer would count its label.
LABELS = TOKENS.index_fill(1, torch.tensor(0), -100)


def save_tiny_model(folder):
    sizes = {"n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 50, "initializer_range": 0.5}
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    torch.manual_seed(0)
    config = transformers.GPT2Config(**sizes, **tokens, **no_dropout)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def train_on_cpu(model):
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(TOKENS, labels=LABELS).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        yield loss.item()


def main(folder):
    save_tiny_model(f"{folder}/start")
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=len(TOKENS),
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        logging_steps=1,
        report_to=[],
    )
    model = AutoModelForCausalLM.from_pretrained(f"{folder}/start")
    data = [{"input_ids": x, "labels": y} for x, y in zip(TOKENS, LABELS, strict=True)]
    trainer = transformers.Trainer(model, arguments, train_dataset=data)
    trainer.train()
    assert model.device.type == "xla"
    assert trainer.is_local_process_zero(), "It would print and log nothing."
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    want = list(train_on_cpu(AutoModelForCausalLM.from_pretrained(f"{folder}/start")))
    torch.testing.assert_close(losses, want, rtol=1e-4, atol=1e-4)

    model.save_pretrained(f"{folder}/end")
    on_cpu = AutoModelForCausalLM.from_pretrained(f"{folder}/end")
    assert on_cpu.lm_head.weight is on_cpu.transformer.wte.weight
    for beams in (1, 3):
        options = {"max_new_tokens": 6, "num_beams": beams}
        got = model.eval().generate(TOKENS.to("xla"), **options)
        assert torch.equal(got.cpu(), on_cpu.generate(TOKENS, **options))
