"""`device_map="auto"` finds the device once that is asked for, with no import of torch_xla."""

import os

import torch
from transformers.modeling_utils import PreTrainedModel  # noqa: F401  (It imports torch_xla.)

# isort: split
import accelerate
import tokenizers
import transformers

TOKENS = torch.tensor([[1, 2, 3]])


def places(model):
    return {str(parameter.device) for parameter in model.parameters()}


@torch.enable_grad()
def train(model, folder):
    arguments = transformers.TrainingArguments(
        folder, max_steps=3, optim="sgd", learning_rate=0.1, save_strategy="no", max_grad_norm=0.5
    )
    data = [{"input_ids": TOKENS[0], "labels": TOKENS[0]}] * 8
    transformers.Trainer(model, arguments, train_dataset=data).train()
    return [parameter.cpu() for parameter in model.parameters()]


@torch.no_grad()
def main(folder):
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=4,
        num_attention_heads=2,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)

    def load(**options):
        return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)

    def generate(model):
        return model.generate(TOKENS.to(model.device), max_new_tokens=3).tolist()

    def place_of_pipeline(model=folder, **options):
        return places(transformers.pipeline("text-generation", model, **options).model)

    on_cpu = load(device_map="auto")
    assert places(on_cpu) == {"cpu"}
    want = generate(on_cpu)
    assert place_of_pipeline() == place_of_pipeline(device=0) == {"cpu"}
    assert place_of_pipeline(device_map="xla:1") == {"xla:1"}

    os.environ["PJRT_DEVICE"] = "CPU"
    for options, expected in [
        ({"device_map": "auto"}, {"xla:0", "xla:1"}),
        ({"device_map": "sequential"}, {"xla:0"}),
        ({"device_map": 1}, {"xla:1"}),
        ({"device_map": "auto", "max_memory": {0: 100_000, "cpu": 10**9}}, {"xla:0", "meta"}),
    ]:
        model = load(**options)
        assert places(model) == expected, places(model)
        assert generate(model) == want

    assert place_of_pipeline() == place_of_pipeline(device_map="sequential") == {"xla:0"}
    assert (place_of_pipeline(device=1), place_of_pipeline(device=-1)) == ({"xla:1"}, {"cpu"})

    with accelerate.init_empty_weights():
        empty = transformers.LlamaForCausalLM(config)
    model = accelerate.load_checkpoint_and_dispatch(empty, folder, device_map="sequential")
    assert places(model) == {"xla:0"} and generate(model) == want

    spread = load(device_map="auto")
    torch.testing.assert_close(train(spread, folder), train(load(), folder))
    assert places(spread) == {"xla:0", "xla:1"}
