"""Profiles as XProf shows them, and captures through `start_server`."""

import json
import math
import socket
import threading

import numpy
import pytest
import torch
from profiles import profiles_in, read

import torch_xla.debug.profiler as xp


def train(device, steps):
    model = torch.nn.Linear(64, 64).to(device)
    for step in steps:
        with xp.StepTrace("train", step_num=step):
            with xp.Trace(
                "forward", layer="größe", rate=numpy.float32(0.5), shift=-3, low=-math.inf
            ):
                loss = model(torch.randn(32, 64).to(device)).square().mean()
            with torch.profiler.record_function("backward"):
                loss.backward()
        loss.item()


def test_a_name_that_is_not_utf_8_is_escaped(tmp_path):
    xp.start_trace(tmp_path)
    with xp.Trace("a\udcff"), torch.profiler.record_function(b"b\xff", b"\xfe"):
        pass
    events = json.loads(xp.stop_trace().read_text())["traceEvents"]
    assert {"a\\udcff", "b\\xff"} <= {event["name"] for event in events}
    assert b"b\\xff" in profiles_in(tmp_path)[0].read_bytes()


def test_xprof_shows_the_named_scopes_and_each_steps_work(device, tmp_path):
    xp.start_trace(tmp_path)
    train(device, numpy.arange(5, 9))
    xp.stop_trace()
    (path,) = profiles_in(tmp_path)
    spans, overview = read(path, clicked=["forward", "aten::addmm"])

    steps = [span for span in spans if span["name"].startswith("train")]
    assert [step["name"] for step in steps] == [f"train {n}" for n in range(5, 9)]
    for step in steps:
        own = {s["name"]: s for s in spans if s["args"].get("group_id") == step["args"]["group_id"]}
        forward, backward, product = own["forward"], own["backward"], own["aten::addmm"]
        assert step["ts"] <= forward["ts"] < backward["ts"] < step["ts"] + step["dur"]
        assert forward["args"].items() >= {"layer": "größe", "rate": 0.5, "shift": -3}.items()
        assert (forward["row"], product["row"]) == ("MainThread", "device")
        assert __file__ in product["args"]["detail"]
    assert any(float(table.get("p", {}).get("steptime_ms_average", 0)) > 0 for table in overview)


@pytest.fixture
def server():
    server = xp.start_server(0)
    yield server
    server.close()


def test_a_running_loop_is_profiled_on_demand(device, server, tmp_path):
    client = xp.trace_detached(f"localhost:{server.port}", tmp_path, duration_ms=100)
    train(device, (step for step, _ in enumerate(iter(client.is_alive, False))))
    (path,) = profiles_in(tmp_path)
    assert {"forward", "backward"} <= {span["name"] for span in read(path)[0]}


def test_the_server_listens_on_loopback_while_it_is_kept():
    def listeners(port):
        with open("/proc/net/tcp") as table:
            rows = [line.split() for line in table]
        return [row[1] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"]

    server = xp.start_server(0)
    port = server.port
    assert xp.start_server(port) is server and listeners(port) == [f"0100007F:{port:04X}"]
    del server
    assert listeners(port) == []


def test_a_port_that_is_taken_costs_a_warning():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.warns(match="cannot listen"):
        assert xp.start_server(other.getsockname()[1]) is None


def test_the_server_outlives_bad_requests_and_clients_that_leave(server, tmp_path):
    long = {"delay_ms": 0, "duration_ms": 10**7, "host_tracer_level": 2, "device_tracer_level": 1}
    for request in (b"PRI * HTTP/2.0\r\n", b"[1]\n", b"\xff\n", b"[" * 60000 + b"\n"):
        with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
            connection.sendall(request)
            assert b"refusal" in connection.recv(1000)
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(json.dumps(long).encode() + b"\n")
    with pytest.warns(match="is empty"):
        xp.trace(f"localhost:{server.port}", tmp_path, duration_ms=1)
    assert len(profiles_in(tmp_path)) == 1


def test_a_client_is_told_why_it_gets_no_profile(server, tmp_path):
    def trace(port, **options):
        xp.trace(f"127.0.0.1:{port}", tmp_path, timeout_s=0, **options)

    xp.start_trace(tmp_path / "own")
    with pytest.raises(RuntimeError, match="Only one profile"):
        trace(server.port)
    xp.stop_trace()

    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        with pytest.raises(RuntimeError, match="Nothing listens there"):
            trace(other.getsockname()[1])
        other.listen()
        threading.Thread(target=lambda: other.accept()[0].close()).start()
        with pytest.raises(RuntimeError, match="Cannot profile"):
            trace(other.getsockname()[1])

    with pytest.raises(ValueError, match="duration_ms"):
        trace(server.port, duration_ms=-1)
    with pytest.raises(ValueError, match="such as 'localhost:9012'"):
        trace("")
    with pytest.raises(ValueError, match="local folder"):
        xp.trace(f"127.0.0.1:{server.port}", "gs://bucket/logs")
    with pytest.raises(ValueError, match="A port is"):
        xp.start_server(70000)
    assert not profiles_in(tmp_path)
