"""What XLA makes of Lazuli's programs for an H100."""

import re

import pytest

from h100.dry_runs import MB, dry_run

ATTENTION = """
    shapes = [(8, 16, 4096, 64)] + 2 * [(8, {key_heads}, 4096, 64)]
    q, k, v = (torch.empty(s, dtype=torch.bfloat16).to("xla").requires_grad_() for s in shapes)
    pull = torch.empty(shapes[0], dtype=torch.bfloat16).to("xla")
    mask = torch.ones(8, 1, 1, 4096, dtype=torch.bool).to("xla")
    y = F.scaled_dot_product_attention(q, k, v, enable_gqa=True, {options})
    y.backward(pull)
"""


def only_program(folder, code, **variables):
    report = dry_run(folder, code, **variables)
    (program,) = report["programs"]
    assert report["host_ops"] == {}
    return program


def optimized(folder, code, flags=""):
    """The program, and the text of its optimized form."""
    program = only_program(folder, code, XLA_FLAGS=f"--xla_dump_to={folder / 'dump'} {flags}")
    return program, max((folder / "dump").glob("*gpu_after_optimizations.txt")).read_text()


def test_attention_is_two_calls_of_cudnn(tmp_path):
    program = only_program(tmp_path, ATTENTION.format(key_heads=16, options="is_causal=True"))
    calls = {"__cudnn$fmhaSoftmax bf16": 1, "__cudnn$fmhaSoftmaxBackward bf16": 1}
    assert program["library_calls"] == calls
    assert program["temporary_bytes"] < 1024 * MB


@pytest.mark.parametrize(
    ("key_heads", "options", "disabled"),
    [(16, "is_causal=True", "cudnn"), (4, "attn_mask=mask, dropout_p=0.1", "")],
)
def test_attention_without_cudnn_stores_no_scores(key_heads, options, disabled, tmp_path):
    code = ATTENTION.format(key_heads=key_heads, options=options)
    program = only_program(tmp_path, code, LAZULI_DISABLE=disabled)
    assert not any("cudnn" in call for call in program["library_calls"])
    assert program["temporary_bytes"] < 1024 * MB


def test_resnet18_convolves_in_bfloat16_with_real_gradients(tmp_path):
    program = only_program(
        tmp_path,
        """
        from torchvision.models import resnet18
        model, images = resnet18().to("xla"), torch.empty(32, 3, 224, 224).to("xla")
        with torch.autocast("xla", torch.bfloat16):
            model(images).sum().backward()
        """,
    )
    assert {k: n for k, n in program["library_calls"].items() if "cudnn" in k} == {
        "__cudnn$convForward bf16": 20,
        "__cudnn$convBackwardFilter bf16": 20,
        "__cudnn$convBackwardInput bf16": 19,
    }


def test_a_strided_depthwise_gradient_is_not_stuffed_with_zeros(tmp_path):
    program, text = optimized(
        tmp_path,
        """
        layer = nn.Conv2d(96, 96, 3, 2, 1, groups=96, dtype=torch.bfloat16).to("xla")
        x = torch.empty(32, 96, 112, 112, dtype=torch.bfloat16).to("xla").requires_grad_()
        layer(x).square().sum().backward()
        """,
    )
    assert all(call.endswith("bf16") for call in program["library_calls"])
    assert not re.search(r"pad\(.*padding=\S*\d+_-?\d+_[1-9]", text)


def test_a_layer_norm_is_one_kernel(tmp_path):
    program = only_program(
        tmp_path,
        """
        norm = nn.LayerNorm(1024, dtype=torch.bfloat16).to("xla").requires_grad_(False)
        y = norm(torch.empty(8, 2048, 1024, dtype=torch.bfloat16).to("xla"))
        """,
    )
    assert (program["kernels"], program["library_calls"], program["temporary_bytes"]) == (1, {}, 0)


def test_casts_and_precisions_reach_the_device(tmp_path):
    _, text = optimized(
        tmp_path,
        """
        x, a, b = (torch.empty(n, n).to("xla") for n in (100, 256, 512))
        low = x - x.bfloat16().float()
        exact = a @ a
        torch.backends.fp32_precision = "tf32"
        rough = b @ b
        """,
        "--xla_gpu_enable_triton_gemm=0",
    )
    assert re.search(r"bf16\[100,100\]\S* convert", text)
    precisions = re.findall(r'f32\[(\d+),.*custom-call.*"operand_precision":\["(\w+)', text)
    assert dict(precisions) == {"256": "HIGHEST", "512": "HIGH"}


def test_quotients_and_roots_are_rounded_correctly(tmp_path):
    code = 'x = torch.empty(4096).to("xla"); y = (x / 41).sqrt()'
    optimized(tmp_path, code, "--xla_dump_emitter_re=.*")
    ptx = max((tmp_path / "dump").glob("*.ptx"), key=lambda path: path.name).read_text()
    assert "div.rn" in ptx and "sqrt.rn" in ptx
    assert not re.search(r"div\.full|sqrt\.approx", ptx)


def test_sorts_ffts_and_triangular_systems_go_to_libraries(tmp_path):
    program = only_program(
        tmp_path,
        """
        x, a = torch.empty(100_000).to("xla"), torch.empty(8, 64, 64).to("xla")
        results = x.sort(), torch.fft.rfft(a).abs(), torch.linalg.solve_triangular(a, a, upper=True)
        """,
    )
    calls = " ".join(program["library_calls"])
    assert re.search("cub", calls) and "fft f32" in calls and "triangularSolve f32" in calls


@pytest.mark.parametrize("deterministic", [False, True])
def test_deterministic_algorithms_use_no_atomics(deterministic, tmp_path):
    code = f"""
        torch.use_deterministic_algorithms({deterministic})
        table = nn.Embedding(1000, 64).to("xla")
        table(torch.randint(1000, (4096,)).to("xla")).square().sum().backward()
    """
    optimized(tmp_path, code, "--xla_dump_emitter_re=.*")
    options = max((tmp_path / "dump").glob("*.debug_options")).read_text()
    assert ("xla_gpu_deterministic_ops: true" in options) == deterministic


def test_flags_that_only_xlas_parser_knows_and_the_wheels_toolkit(tmp_path):
    flags = (
        "--xla_gpu_enable_command_buffer=-FUSION --xla_backend_extra_options=-nvptx-prec-divf32=2"
    )
    optimized(tmp_path, 'y = torch.empty(9).to("xla").cos()', flags)
    options = max((tmp_path / "dump").glob("*.debug_options")).read_text()
    assert "nvptx-prec-divf32" in options and "command_buffer: FUSION" not in options
    assert re.search(r'cuda_data_dir: ".*nvidia/cu13"', options)


def test_the_benchmarks_steps_compile(tmp_path):
    report = dry_run(
        tmp_path,
        """
        import workloads
        for name, make in vars(workloads).items():
            if name.endswith(("_train", "_decode")):
                loss = make(torch_xla.device())()
                torch_xla.sync()
                print("compiled", name)
        """,
    )
    assert report["output"].count("compiled") == 8
    assert (report["ending"], report["host_ops"]) == ("the script ended", {})
