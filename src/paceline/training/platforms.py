"""Keeps JAX from initialising an accelerator backend for runs on the CPU.

JAX initialises every installed backend at its first operation, and a GPU backend holds memory from then on.
"""

import jax
from jax._src import xla_bridge

_replaced_platforms: list[str | None] = []
"""The earlier value of `jax_platforms`, while this module has it set to "cpu"."""


def select_platforms(device: str) -> None:
    """Restrict JAX to the CPU, or undo that restriction, for a run on `device`.

    Args:
        device: The `device` setting. "cpu" has no effect once JAX has initialised its backends.
    """
    if device.startswith("cpu"):
        if not _replaced_platforms and not xla_bridge.backends_are_initialized():
            _replaced_platforms.append(jax.config.values["jax_platforms"])
            jax.config.update("jax_platforms", "cpu")
    elif _replaced_platforms:
        if xla_bridge.backends_are_initialized():
            _clear_backends_keeping_cpu_client()
        jax.config.update("jax_platforms", _replaced_platforms.pop())


def _clear_backends_keeping_cpu_client() -> None:
    """Make JAX look for backends again. Existing arrays belong to the CPU client, so that is reused."""
    from jax.extend import backend

    client = backend.get_backend("cpu")
    backend.clear_backends()
    backend.register_backend_factory("cpu", lambda: client, priority=0, fail_quietly=False)
