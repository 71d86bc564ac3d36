"""Fine-tunes SmolLM2 with peft's LoRA, on the CPU and on device "xla". Only the device differs."""

import time

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_xla

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 10
LESSONS = {
    "What is lazuli?": "A deep blue stone, which painters once ground into ultramarine.",
    "What colour is ochre?": "Yellow to brown. It is a clay that holds iron oxide.",
}


def fine_tune(device: torch.device) -> torch.Tensor:
    """Returns the loss of each step."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=8, target_modules=["q_proj", "v_proj"])).to(device)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
        for question, reply in LESSONS.items()
    ]
    batch = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt").to(device)
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)

    start, losses = time.perf_counter(), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(**batch, labels=labels).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"{device.type}, {time.perf_counter() - start:.1f} s:", *(f"{x:.4f}" for x in losses))
    return torch.tensor(losses)


if __name__ == "__main__":
    expected = fine_tune(torch.device("cpu"))
    torch.testing.assert_close(fine_tune(torch_xla.device()), expected, rtol=1e-4, atol=0)
    print("The losses are the same.")
