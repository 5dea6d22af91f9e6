"""Times the two transformers beside the plain forms of their equations, at Craftax's sizes and with 16 envs.

    python benchmarks/cores.py

Exits with 1 if a target is missed.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from measure import report

from paceline.networks.memory.agalite import AGaLiTe
from paceline.networks.memory.gtrxl import GTrXL
from paceline.training.placement import Lane, Placement, find_devices, prepare_jax, size_in_bytes

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import plain_cores

ENVS, REPEATS, TARGET = 16, 7, 3


class Cost(NamedTuple):
    milliseconds: float
    megabytes: float


def gradient_pass(form: Callable[..., Any]) -> Callable[..., Any]:
    return jax.grad(lambda *given: (form(*given)[1] ** 2).mean())


def acting(form: Callable[..., Any]) -> Callable[..., Any]:
    def steps(core: Any, carry: Any, x: jax.Array, start: jax.Array) -> Any:
        return jax.lax.scan(lambda carry, now: form(core, carry, *now), carry, (x[:, None], start[:, None]))

    return steps


def ours(core: Any, *given: Any) -> Any:
    return core(*given)


def blank(core: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros((ENVS, *x.shape), x.dtype), core.blank())


def race(length: int, *entries: tuple[Callable[..., Any], Any, Any]) -> list[Cost]:
    """Each entry is a function, its core and its carry. They are timed in turn."""
    inputs = jax.random.normal(jax.random.key(1), (length, ENVS, 128)), jnp.zeros((length, ENVS), bool)
    options = Placement.choose(find_devices("auto"), [Lane(0, 0)], False).compiler_options(2**40)
    programs = [jax.jit(function).lower(*given, *inputs).compile(options) for function, *given in entries]
    seconds: list[list[float]] = [[] for _ in entries]
    for _ in range(REPEATS):
        for program, (_, *given), timings in zip(programs, entries, seconds, strict=True):
            began = time.perf_counter()
            jax.block_until_ready(program(*given, *inputs))
            timings.append(time.perf_counter() - began)
    sizes = (program.memory_analysis().temp_size_in_bytes / 1e6 for program in programs)
    return [Cost(1e3 * statistics.median(each), size) for each, size in zip(seconds, sizes, strict=True)]


def beside_plain(name: str, costs: list[Cost]) -> bool:
    (fast, small), (slow, large) = costs
    line = (
        f"{name}: {fast:.0f} ms and {small:,.0f} MB, plain {slow:.0f} ms and {large:,.0f} MB: {slow / fast:.1f} times"
    )
    return report(slow / fast >= TARGET, line)


def main() -> None:
    prepare_jax()
    linear, windowed = (jax.jit(memory.build)(jax.random.key(0)) for memory in (AGaLiTe(), GTrXL()))
    plain_linear = gradient_pass(plain_cores.agalite), linear, plain_cores.agalite_carry(AGaLiTe(), ENVS)
    plain_windowed = acting(plain_cores.gtrxl), windowed, plain_cores.gtrxl_carry(GTrXL(), ENVS)
    steps_linear, steps_windowed = ((acting(ours), core, blank(core)) for core in (linear, windowed))
    results = [
        beside_plain(
            "AGaLiTe, gradients of 128 steps", race(128, (gradient_pass(ours), *steps_linear[1:]), plain_linear)
        ),
        beside_plain("GTrXL, 32 acting steps", race(32, steps_windowed, plain_windowed)),
    ]
    late = (*steps_linear[:2], blank(linear)._replace(age=jnp.full(ENVS, 100_000)))
    early, later, other = (cost.milliseconds for cost in race(32, steps_linear, late, steps_windowed))
    small, large = (size_in_bytes(core.blank()) / 1e3 for core in (linear, windowed))
    line = f"AGaLiTe, 32 acting steps: {early:.0f} ms at an episode's start and {later:.0f} ms at step 100,000"
    results += [
        report(later < 1.2 * early, line),
        report(
            early < other and small < large, f"  and {small:.0f} kB an env; GTrXL {other:.0f} ms and {large:.0f} kB"
        ),
    ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
