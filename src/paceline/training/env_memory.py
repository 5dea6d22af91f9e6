"""Refuses more instances of a host env than fit in memory, by measuring a few."""

import contextlib
import resource
import sys

import psutil

from paceline.envs.host import HostCopies
from paceline.envs.interface import HostEnv
from paceline.errors import TooLarge
from paceline.resources import get_available_memory

_WORKER_BYTES = 2**25
"""The private memory of a Python process that has imported NumPy and Gymnasium, roughly."""
_MAX_SAMPLE_BYTES, _MAX_SAMPLE_COUNT = 2**26, 128
_INSTANCES_PER_SAMPLE = 16


def check_envs_fit(env: HostEnv, instance_count: int, worker_count: int, other_bytes: int, hint: str) -> None:
    """Raise `TooLarge`, with `hint`, unless `instance_count` instances of `env` fit in memory.

    They share it with `worker_count` worker processes, and with `other_bytes` that are yet to be allocated.
    """
    available, overhead = get_available_memory(), other_bytes + worker_count * _WORKER_BYTES
    budget = (available - overhead) / instance_count
    # This process has already made an instance, so none is larger than its peak size.
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) <= budget:
        return
    instance_bytes = _measure_instance_bytes(env, instance_count, budget)
    if instance_bytes > budget:
        workers = f", in {worker_count:,} worker processes of {_WORKER_BYTES / 1e6:.0f} MB" if worker_count else ""
        raise TooLarge(
            f"This needs {(overhead + instance_count * instance_bytes) / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is free. It has {instance_count:,} instances of {env.name}, of "
            f"{instance_bytes / 1e6:,.2f} MB each{workers}. {hint}"
        )


def _measure_instance_bytes(env: HostEnv, instance_count: int, budget: float) -> float:
    """Return the resident bytes that one more instance takes, from samples of doubling size.

    The first samples reuse freed memory and fill caches, so only the last counts. It takes two in a row to exceed
    `budget`, and all together are a small fraction of `instance_count`.
    """
    process, sample_count, previous, estimate = psutil.Process(), 1, 0.0, 0.0
    max_count = min(instance_count // _INSTANCES_PER_SAMPLE, _MAX_SAMPLE_COUNT)
    # An error of the env's comes up again, and is reported, when its instances are made for use.
    with contextlib.suppress(Exception), contextlib.ExitStack() as closing:
        while True:
            before = process.memory_info().rss
            copies = closing.enter_context(contextlib.closing(HostCopies(env.bank(sample_count), env.spaces)))
            copies.seed(range(sample_count))
            growth = max(process.memory_info().rss - before, 0)
            estimate = min(previous, growth / sample_count)
            is_last = growth >= _MAX_SAMPLE_BYTES or 2 * sample_count > max_count
            if is_last and (previous or growth / sample_count <= budget):
                break
            previous, sample_count = max(growth / sample_count, 1), sample_count * (1 if is_last else 2)
    return estimate
