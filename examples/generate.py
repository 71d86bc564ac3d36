"""Has SmolLM2 answer a question, on the CPU and on device "xla". Only the device differs."""

import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_xla

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = " ".join(sys.argv[1:]) or "Why is the sky blue?"


def answer(device: torch.device) -> list[int]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

    start = time.perf_counter()
    text = model.generate(**prompt.to(device), max_new_tokens=48, do_sample=False)
    tokens: list[int] = text[0, prompt["input_ids"].shape[1] :].tolist()
    print(f"{device.type}, {time.perf_counter() - start:.1f} s: {tokenizer.decode(tokens)}")
    return tokens


if __name__ == "__main__":
    if answer(torch.device("cpu")) != answer(torch_xla.device()):
        sys.exit("The tokens differ.")
    print("The tokens are the same.")
