"""What is placed on the host leaves the device's memory."""

from h100.dry_runs import MB, QUICKLY, dry_run

SCRIPT = """
    import contextlib
    from torch.autograd.graph import saved_tensors_hooks
    from torch_xla.experimental.scan import scan
    from torch_xla.experimental.stablehlo_custom_call import place_to_device, place_to_host

    def layer(h, weight):
        return torch.tanh(h @ weight), None

    def python_loop(layer, h, weights):
        for weight in weights:
            h, _ = layer(h, weight)
        return h, None

    for loop in (python_loop, scan):
        for hooks in (contextlib.nullcontext(), saved_tensors_hooks(place_to_host, place_to_device)):
            h, weights = (
                torch.empty(shape).to("xla").requires_grad_()
                for shape in [(65536, 128), (12, 128, 128)]
            )
            with hooks:
                y, _ = loop(layer, h, weights)
            y.backward(h)
            torch_xla.sync()

    on_host = place_to_host(h.detach() * 2)
    kept = on_host + 1, place_to_device(on_host), place_to_host(h.detach() * 3)
    torch_xla.sync()
"""


def test_saved_activations_leave_the_device(tmp_path):
    report = dry_run(tmp_path, SCRIPT, XLA_FLAGS=QUICKLY)
    *steps, _ = (each["temporary_bytes"] / MB for each in report["programs"])
    assert len(steps) == 4 and not report["host_ops"]
    for plain, offloaded in (steps[:2], steps[2:]):
        assert offloaded < plain / 3
