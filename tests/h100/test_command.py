"""`lazuli compile`, as a user meets it."""

import json
import textwrap

import pytest

from h100.dry_runs import MB, PRELUDE, dry_run, lazuli_compile
from torch_lazuli import plugins, targets

MODEL = """
    model = nn.Linear(64, 64).to("xla")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    def forward():
        return model(torch.randn(8, 64).to("xla")).square().mean()
"""
FIRST_LINE = len((PRELUDE + MODEL.strip("\n")).splitlines()) + 1


def after_model(folder, *lines):
    return dry_run(folder, textwrap.dedent(MODEL) + "\n".join(lines))


def test_logging_does_not_stop_it(tmp_path):
    (tmp_path / "old.log").write_text("earlier")
    report = after_model(
        tmp_path,
        "import json, logging, math, numpy, os; scaler = torch.amp.GradScaler('xla')",
        "logging.basicConfig(filename='old.log', level='INFO')",
        "total = 0",
        "while True:",
        "    loss, tokens = forward(), torch.ones(4, dtype=torch.long).to('xla')",
        "    total += loss.item() * 8",
        "    print(loss, f'{loss:.2f} {total / 3:.1f}', '%.3f' % float(loss), round(total, 2))",
        "    print(loss.cpu().item(), numpy.exp(total), math.exp(loss.item()), loss.tolist())",
        "    if total is not None: value = float(loss) if model.training else None",
        "    if isinstance(value, float): print(value)",
        "    logging.info('%f %s', loss.item(), loss.detach().cpu().numpy())",
        "    json.dump({'loss': loss.item()}, open('new.json', 'w'))",
        "    assert (tokens.cumsum(0) > 0).all() and tokens.sum().item() == 4",
        "    print(math.exp(min(loss.item(), 20)), '%d' % (loss > 0).sum().item())",
        "    history = torch.zeros(2); history[0] = loss.detach(); loss.numpy(force=True)",
        "    open('new.csv', 'wb').close(); os.replace('new.csv', 'a.csv'); os.stat('a.csv')",
        "    scaler.scale(loss).backward()",
        "    scaler.step(optimizer); scaler.update()",
    )
    assert (report["steps"], report["ending"]) == (3, "the optimizer had taken its steps")
    assert f"script.py:{FIRST_LINE + 5}" in report["reads"][0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.log", "script.py"]
    assert (tmp_path / "old.log").read_text() == "earlier"


@pytest.mark.parametrize(
    "lines",
    [
        ["if loss > 1: pass"],
        ["if not __import__('math').isfinite(loss.item() / 2): pass"],
        ["if float(loss) > 1: pass"],
        ["model.seen = {'loss': float(loss) * 2}", "while model.seen['loss'] > 1: pass"],
        ["share = (loss > 0).sum().cpu().numpy() / 8", "if share > 0.5: pass"],
        ["model.weight[model.weight > 0]"],
    ],
)
def test_a_branch_on_a_value_ends_it_at_its_line(lines, tmp_path):
    report = after_model(tmp_path, "loss = forward()", *lines, "print('went on')")
    assert report["line"].endswith(f"script.py:{FIRST_LINE + len(lines)}")
    assert report["programs"][0]["kernels"] > 0 and "went on" not in report["output"]
    assert "so far" in report["verdict"]


@pytest.mark.parametrize(
    "save",
    [
        "torch.save(model.state_dict(), 'run/last.pt')",
        "torch_xla.core.xla_model.save(model.state_dict(), 'run/last.pt')",
        "with open('run/last.pt', 'wb') as file: torch.save(model.state_dict(), file)",
        "os.mkdir('run/new'); open('run/new/last.pt', 'wb')",
        "safetensors.torch.save_file({'x': torch.ones(2)}, 'run/last.pt')",
        "torch.package.PackageExporter('run/last.pt')",
        "shutil.rmtree('run')",
        "os.system('rm -r run')",
    ],
)
def test_it_ends_before_a_save_touches_a_file(save, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/last.pt").write_bytes(b"precious")
    report = after_model(
        tmp_path,
        "import os, safetensors.torch, shutil",
        "try:",
        "    forward().backward(); optimizer.step(); torch_xla.sync()",
        f"    {save}",
        "finally:",
        "    print('went on')",
    )
    assert report["line"].split()[0] == f"script.py:{FIRST_LINE + 3}" and report["steps"] == 1
    assert [path.read_bytes() for path in (tmp_path / "run").iterdir()] == [b"precious"]
    assert "went on" not in report["output"]


def test_a_model_larger_than_the_host_is_sharded_and_counted(tmp_path):
    report = dry_run(
        tmp_path,
        """
        import resource
        import torch_xla.distributed.spmd as xs
        from torch_xla.experimental.spmd_fully_sharded_data_parallel import (
            SpmdFullyShardedDataParallel as FSDP,
        )
        torch_xla.runtime.use_spmd()
        mesh = xs.Mesh(range(8), (8,), ("fsdp",))
        layers = [nn.Linear(32768, 32768, bias=False) for _ in range(16)]
        model = FSDP(nn.Sequential(*layers).bfloat16(), mesh=mesh)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.empty(64, 32768, dtype=torch.bfloat16).to("xla")).sum().backward()
            optimizer.step()
            torch_xla.sync()
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 3 * 2**20
        """,
        "--devices=8",
        "--target=a100-40gb",
    )
    share = 16 * 32768**2 * 2 // 8
    last = report["programs"][-1]
    assert 2 * share <= last["resident_bytes"] < 2 * share + 16 * MB
    assert share <= last["result_bytes"] < share + 16 * MB and last["collectives"]
    assert report["limit_bytes"] == 0.75 * report["memory_bytes"] > report["peak_bytes"] > 3 * share


def test_the_text_says_what_does_not_fit_and_a_failure_keeps_its_status(tmp_path):
    gpu = tmp_path / "small.txtpb"
    config = targets.find("a100").config.replace("85100068864", str(1024 * MB))
    gpu.write_text(config, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "script.py").write_text(
        PRELUDE + "x = torch.linalg.svdvals(torch.ones(2, 2, device='xla'))\n"
        "y = torch.ones(200, 2**20, device='xla'); torch_xla.sync(); raise KeyError('mine')"
    )
    process = lazuli_compile("--target", gpu, tmp_path / "script.py")
    text = " ".join(process.stdout.split())
    assert process.returncode == 1 and "KeyError: 'mine'" in process.stderr
    for part in (
        "unless PJRT_ALLOCATOR_FRACTION",
        "768.0 MB",
        "lower bound",
        "1 x aten::_linalg_svd",
    ):
        assert part in text


def test_mistakes_are_named_before_the_script_runs(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("print('ran')")
    config = targets.find("h100").config
    files = {"odd": config + "colour: 3", "wide": json.dumps({"gpu": 1})}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for options, message in [
        (["--target", "h900"], "nor one of h100"),
        (["--target", tmp_path / "wide"], "gives no device_memory_size"),
        (["--target", tmp_path / "odd"], "Check the target"),
        (["--devices", "65"], "at most 64"),
        (["--devices", "8", "--hosts", "9"], "at most 64"),
        (["--steps", "0"], "not a positive integer"),
    ]:
        process = lazuli_compile(*options, script)
        assert process.returncode in (1, 2) and message in process.stderr and not process.stdout


def test_without_the_compiler_it_says_what_to_install(tmp_path):
    if any(each.answers_to("CUDA") for each in plugins.installed()):
        pytest.skip("the environment itself has the CUDA plugin")
    (tmp_path / "script.py").write_text("print('ran')")
    process = lazuli_compile(tmp_path / "script.py", PYTHONPATH="")
    assert (process.returncode, process.stdout) == (1, "")
    assert "pip install jax-cuda13-pjrt nvidia-cuda-nvcc nvidia-nvvm" in process.stderr


def test_accelerates_mixed_precision_reaches_the_model(tmp_path):
    report = dry_run(
        tmp_path,
        """
        import accelerate
        accelerator = accelerate.Accelerator(mixed_precision="bf16")
        model = accelerator.prepare(nn.Conv2d(8, 8, 3))
        y = model(torch.empty(2, 8, 16, 16).to(accelerator.device))
        """,
    )
    (call,) = report["programs"][-1]["library_calls"]
    assert call.endswith("bf16")


def test_a_compiled_step_may_log_its_loss(tmp_path):
    report = after_model(
        tmp_path,
        "@torch.compile(backend='openxla')",
        "def step():",
        "    loss = forward()",
        "    if model.training: print(loss.item())",
        "    loss.backward(); optimizer.step()",
        "while True: print(step(), forward().item())",
    )
    assert (report["steps"], report["line"]) == (3, "")
