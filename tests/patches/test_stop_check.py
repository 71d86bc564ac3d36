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

    def force_ends(tokens, scores):
        ending = (torch.tensor(ends_at) == tokens.size(1)).to(device)
        scores[:, END] = torch.where(ending, 1e9, -1e9)
        return scores

    model, streamer, passes = copy.deepcopy(model).to(device), Streamer(), []
    model.register_forward_hook(lambda *_: passes.append(None))
    result = model.generate(
        torch.arange(10, 16).view(2, 3).to(device),
        max_new_tokens=5,
        eos_token_id=END,
        pad_token_id=0,
        logits_processor=[force_ends],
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
    assert_close(generate(llama, device, **options)[0], generate(llama, "cpu", **options)[0])


def test_an_error_in_the_last_step_is_raised(llama, device):
    def look_too_far(tokens, scores):
        return scores + scores[:, tokens[0, -1] + 1000 * (tokens.size(1) == 5)][:, None]

    model, prompt = copy.deepcopy(llama).to(device), torch.arange(3, 6)[None].to(device)
    with pytest.raises(IndexError):
        model.generate(prompt, max_new_tokens=3, min_new_tokens=3, logits_processor=[look_too_far])
