"""What is placed on the host leaves the device's memory."""

from h100.dry_runs import MB, QUICKLY, dry_run

SCRIPT = """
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
        h = torch.empty(65536, 128).to("xla").requires_grad_()
        weights = torch.empty(12, 128, 128).to("xla").requires_grad_()
        with saved_tensors_hooks(place_to_host, place_to_device):
            y, _ = loop(layer, h, weights)
        y.backward(h)
        torch_xla.sync()

    # XLA would refuse these if they were offloaded.
    on_host = place_to_host(h.detach() * 2)
    kept = on_host + 1, place_to_device(on_host), place_to_host(h.detach() * 3)
    torch_xla.sync()
"""


def test_saved_activations_leave_the_device(tmp_path):
    report = dry_run(tmp_path, SCRIPT, XLA_FLAGS=QUICKLY)
    python_loop, scan, _ = (each["temporary_bytes"] for each in report["programs"])
    activations = 12 * 32 * MB
    assert max(python_loop, scan) < activations / 3 and not report["host_ops"]
