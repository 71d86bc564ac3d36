"""What XLA makes of Lazuli's programs for an H100."""

import inspect
import re
import textwrap
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from h100.dry_runs import MB, dry_run

# Each of these is one step of a dry run.


def blank(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype).to("xla")


def attention(key_heads=16, **options):
    q, k, v = (blank(8, n, 4096, 64).requires_grad_() for n in (16, key_heads, key_heads))
    y = F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
    return y.detach(), torch.autograd.grad(y, (q, k, v), blank(*y.shape))


def causal_attention():
    return attention(is_causal=True)


def attention_with_dropout():
    return attention(4, attn_mask=blank(8, 1, 1, 4096, dtype=torch.bool), dropout_p=0.1)


def resnet18():
    import workloads

    step = workloads.resnet18_train(torch.device("xla"))
    with torch.autocast("xla", torch.bfloat16):
        return step, step()


def depthwise():
    x, weight = blank(32, 96, 112, 112).requires_grad_(), blank(96, 1, 3, 3).requires_grad_()
    y = F.conv2d(x, weight, stride=2, padding=1, groups=96)
    return torch.autograd.grad(y, (x, weight), blank(*y.shape))


def layer_norm():
    return F.layer_norm(blank(8, 2048, 768), [768], blank(768), blank(768))


def linear_layer():
    return F.linear(blank(4096, 768), blank(3072, 768), blank(3072)).relu().sum(0)


def pooled_stem():
    x = blank(32, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    weight = blank(64, 3, 7, 7).requires_grad_()
    y = F.max_pool2d(F.conv2d(x, weight, stride=2, padding=3), 3, 2, 1)
    return torch.autograd.grad(y, weight, blank(*y.shape))


def casts_and_products():
    x, a, b = (blank(n, n, dtype=torch.float32) for n in (100, 256, 512))
    results = [x - x.bfloat16().float(), a @ a]
    with torch.backends.flags(fp32_precision="tf32"):
        return results, b @ b


def quotient_and_root():
    pixels = blank(4096, dtype=torch.uint8).float()
    return (blank(4096, dtype=torch.float32) / 41).sqrt(), pixels / 255, pixels.sqrt()


def libraries():
    x, a = blank(100_000), blank(8, 64, 64, dtype=torch.float32)
    return x.sort(), torch.fft.rfft(a).abs(), torch.linalg.solve_triangular(a, a, upper=True)


def deterministic_gradient():
    table = nn.Embedding(1000, 64).to("xla")
    torch.use_deterministic_algorithms(True)
    table(torch.randint(1000, (4096,)).to("xla")).square().sum().backward()
    torch.use_deterministic_algorithms(False)
    return table


class Compiled(NamedTuple):
    program: dict
    dumps: str

    @property
    def calls(self):
        return self.program["library_calls"]


def compile_steps(folder, steps, flags="", **variables):
    functions = "\n".join(map(inspect.getsource, [blank, attention, *steps]))
    calls = "".join(f"kept = {step.__name__}(); torch_xla.sync()\n" for step in steps)
    flags += f" --xla_dump_to={folder / 'dump'} --xla_dump_emitter_re=ptx"
    report = dry_run(folder, textwrap.dedent(functions) + calls, XLA_FLAGS=flags, **variables)
    assert report["host_ops"] == {}
    modules = (folder / "dump").glob("*gpu_after_optimizations.txt")
    modules = sorted(modules, key=lambda path: int(re.findall(r"\d+", path.name)[0]))[-len(steps) :]
    compiled = {}
    for step, program, module in zip(steps, report["programs"], modules, strict=True):
        others = [*module.parent.glob(module.name.split(".")[0] + ".*")]
        kept = [module, *(path for path in others if path.suffix in (".ptx", ".debug_options"))]
        compiled[step] = Compiled(program, "".join(path.read_text() for path in kept))
    return compiled


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    steps = [causal_attention, attention_with_dropout, resnet18, depthwise, layer_norm]
    steps += [pooled_stem, quotient_and_root, libraries, deterministic_gradient]
    return compile_steps(tmp_path_factory.mktemp("defaults"), steps)


@pytest.fixture(scope="module")
def with_switches(tmp_path_factory):
    """These flags are in the syntax that only XLA's own parser knows."""
    flags = "--xla_gpu_enable_triton_gemm=0 --xla_gpu_enable_command_buffer=-FUSION"
    flags += " --xla_backend_extra_options=-nvptx-prec-divf32=2"
    folder = tmp_path_factory.mktemp("switches")
    steps = [causal_attention, linear_layer, casts_and_products]
    return compile_steps(folder, steps, flags, LAZULI_DISABLE="cudnn")


def test_attention_is_two_calls_of_cudnn(compiled):
    calls = {"__cudnn$fmhaSoftmax bf16": 1, "__cudnn$fmhaSoftmaxBackward bf16": 1}
    assert compiled[causal_attention].calls == calls
    assert compiled[causal_attention].program["temporary_bytes"] < 1024 * MB


def test_attention_without_cudnn_stores_no_scores(compiled, with_switches):
    for each in (compiled[attention_with_dropout], with_switches[causal_attention]):
        assert not any("cudnn" in call for call in each.calls)
        assert each.program["temporary_bytes"] < 1024 * MB


def test_resnet18_convolves_in_bfloat16_with_real_gradients(compiled):
    calls = compiled[resnet18].calls
    assert sum(calls.values()) == 59 and all(name.endswith("bf16") for name in calls)
    assert calls["__cudnn$convBackwardInput bf16"] == 19


def test_a_strided_depthwise_gradient_is_not_stuffed_with_zeros(compiled):
    calls = {"__cudnn$convForward bf16": 1, "__cudnn$convBackwardFilter bf16": 1}
    assert compiled[depthwise].calls == calls
    assert not re.search(r"pad\(.*padding=\S*\d+_-?\d+_[1-9]", compiled[depthwise].dumps)


def test_a_layer_norm_is_one_kernel(compiled):
    program = compiled[layer_norm].program
    assert (program["kernels"], program["library_calls"], program["temporary_bytes"]) == (1, {}, 0)


def test_a_linear_layer_writes_16_bits_with_its_bias_added(with_switches):
    text = with_switches[linear_layer].dumps
    assert re.search(r'= \(bf16\[4096,3072\].*cublas.*"epilogue":"BIAS', text)


def test_a_strided_convolution_and_its_pooling_need_no_copy_and_no_scatter(compiled):
    assert not re.search(r"scatter\(|229,229", compiled[pooled_stem].dumps)


def test_casts_and_precisions_reach_the_device(with_switches):
    text = with_switches[casts_and_products].dumps
    assert re.search(r"bf16\[100,100\]\S* convert", text)
    precisions = re.findall(r'= \(f32\[(\d+),.*custom-call.*"operand_precision":\["(\w+)', text)
    assert dict(precisions) == {"256": "HIGHEST", "512": "HIGH"}


def test_quotients_and_roots_are_rounded_correctly(compiled):
    text = compiled[quotient_and_root].dumps
    assert "div.rn" in text and "sqrt.rn" in text
    assert not re.search(r"div\.full|sqrt\.approx", text)


def test_ffts_and_triangular_systems_go_to_libraries(compiled):
    assert compiled[libraries].calls == {"fft f32": 1, "__cublas$triangularSolve f32": 1}


def test_a_sort_would_go_to_cub(tmp_path):
    """XLA gets as far as to ask how much scratch memory that needs, which takes a device."""
    flag = "--xla_gpu_deviceless_cub_mode=DEVICELESS_CUB_FORCE_ON_NO_FALLBACK"
    with pytest.raises(AssertionError, match=r"CUB scratch size.*num_items=100000"):
        dry_run(
            tmp_path, 'y = torch.empty(100_000).to("xla").sort(descending=True)', XLA_FLAGS=flag
        )


def test_deterministic_algorithms_reach_the_compiler(compiled):
    flag = "xla_gpu_deterministic_ops: true"
    assert flag in compiled[deterministic_gradient].dumps and flag not in compiled[libraries].dumps


def test_flags_and_the_wheels_toolkit_reach_the_compiler(compiled, with_switches):
    usual, changed = compiled[causal_attention].dumps, with_switches[causal_attention].dumps
    assert "nvptx-prec-divf32" in changed and "nvptx-prec-divf32" not in usual
    assert "command_buffer: FUSION" not in changed and "command_buffer: CUBLAS" in changed
    assert re.search(r'cuda_data_dir: ".*nvidia/cu13"', usual)
