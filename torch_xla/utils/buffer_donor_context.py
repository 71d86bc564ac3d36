"""PyTorch/XLA's switch for donating buffers. Here one is donated whenever nothing else holds it."""

import contextlib


def alias_with_buffer_donor_config(
    should_alias: bool = True,
) -> contextlib.AbstractContextManager[bool]:
    """Changes nothing, and gives True: donation is always on, and cannot affect a result."""
    return contextlib.nullcontext(True)
