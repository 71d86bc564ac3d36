"""`generate` asks whether to stop one token late, and gives the same answers."""

import copy

import pytest
import torch
import transformers
from helpers import assert_close, using_plan

END = 7


class Streamer:
    def __init__(self):
        self.tokens = []

    def put(self, tokens):
        assert type(tokens) is torch.Tensor and tokens.is_cpu
        self.tokens.append(tokens.tolist())

    def end(self):
        self.tokens.append(None)


@pytest.fixture(scope="module")
def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=50, num_attention_heads=4, **sizes)
    return transformers.LlamaForCausalLM(config).eval()


def generate(model, device, ends_at, **options):
    """Gives what a user sees, and the number of forward passes."""

    def force_ends(module, inputs, logits):
        ending = (torch.tensor(ends_at) == 3 + len(passes)).to(device)
        logits[:, -1, END] = torch.where(ending, 1e9, -1e9)
        passes.append(None)

    model, streamer, passes = copy.deepcopy(model).to(device), Streamer(), []
    model.lm_head.register_forward_hook(force_ends)
    result = model.generate(
        torch.arange(10, 16).view(2, 3).to(device),
        max_new_tokens=5,
        eos_token_id=END,
        pad_token_id=0,
        streamer=streamer,
        return_dict_in_generate=True,
        output_logits=True,
        **options,
    )
    length = int(result.past_key_values.get_seq_length())
    return (result.sequences, result.logits, streamer.tokens, length), len(passes)


@pytest.mark.parametrize(
    ("plan_name", "ends_at", "spare_passes"),
    [("wait", [3, 3], 1), ("wait", [4, 6], 1), ("wait", [4, 99], 0), ("device", [3, 4], 1)],
)
def test_the_token_after_the_end_is_undone(llama, device, plan_name, ends_at, spare_passes):
    want, passes = generate(llama, "cpu", ends_at)
    with using_plan(plan_name):
        got, late_passes = generate(llama, device, ends_at)
        assert_close(got, want)
    assert late_passes == passes + spare_passes


def test_a_static_cache_that_is_returned(llama, device):
    options = {"ends_at": [4, 5], "cache_implementation": "static"}
    assert_close(generate(llama, device, **options), generate(llama, "cpu", **options))


def test_an_error_in_the_last_step_is_raised(llama, device):
    def look_too_far(module, inputs, logits):
        return logits + logits[..., logits.argmax() % 2 + next(offsets), None]

    offsets = iter([0, 0, 1000])
    model, prompt = copy.deepcopy(llama).to(device), torch.arange(3, 6)[None].to(device)
    model.lm_head.register_forward_hook(look_too_far)
    with pytest.raises(IndexError):
        model.generate(prompt, max_new_tokens=3, min_new_tokens=3)


def test_a_grammar_is_not_asked_past_its_end(llama, device):
    grammar = {1: [20], 2: [END]}
    model, prompt = copy.deepcopy(llama).to(device), torch.tensor([[3]], device=device)
    tokens = model.generate(
        prompt,
        max_new_tokens=5,
        eos_token_id=END,
        prefix_allowed_tokens_fn=lambda row, tokens: grammar[len(tokens)],
    )
    assert tokens.tolist() == [[3, 20, END]]


@pytest.mark.parametrize("option", ["logits_processor", "stopping_criteria"])
def test_the_users_rules_are_called_once_for_each_token(llama, device, option):
    def rule(tokens, scores):
        calls.append(tokens.size(1))
        return scores if option == "logits_processor" else tokens[:, -1] < 0

    calls = []
    tokens = generate(llama, device, [4, 4], **{option: [rule]})[0][0]
    assert len(calls) == tokens.size(1) - 3 == 2


def chained(name, device, **sizes):
    """What a small model generates when its third token is the end."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, vocab_size=50, hidden_size=16, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().to(device)
    return model.generate(
        torch.tensor([[3, 4]], device=device),
        max_new_tokens=9,
        eos_token_id=END,
        sequence_bias=[[[4, 5], 99.0], [[5, 6], 99.0], [[6, END], 99.0]],
        return_dict_in_generate=True,
    )


def test_an_end_at_the_last_position(device):
    result = chained("gpt2", device, n_layer=1, n_head=2, n_positions=4)
    assert result.sequences.tolist() == [[3, 4, 5, 6, END]]


def test_embeddings_that_fill_all_positions(device):
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, n_positions=4)
    model = transformers.GPT2LMHeadModel(config).eval().to(device)
    tokens = model.generate(
        inputs_embeds=torch.ones(1, 4, 16, device=device),
        max_new_tokens=3,
        eos_token_id=END,
        sequence_bias=[[[END], 99.0]],
    )
    assert tokens.tolist() == [[END]]


def test_a_state_that_is_no_cache_stops_at_the_end(device):
    got, want = (chained("rwkv", each, num_hidden_layers=2) for each in (device, "cpu"))
    assert_close(got.cache, want.cache)
