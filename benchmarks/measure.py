"""The benchmarks' workloads, and how one run of one is timed. Needs Linux or macOS."""

import argparse
import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

PACELINE = (sys.executable, "-m", "paceline")
FAR_BEHIND = 0.7
"""A peer at less than this share of the best peer's speed is not timed again."""
_VARIABLES = [dict(os.environ)]


class Workload(NamedTuple):
    algorithm: str
    env: str
    steps: int
    settings: dict[str, Any]


_REPLAY = {"envs": 1, "batch_size": 256, "warmup_steps": 256, "updates_per_step": 1, "hidden": [256, 256]}
_PPO = {"envs": 4, "rollout_length": 128, "epochs": 4, "minibatches": 4, "hidden": [64, 64], "activation": "tanh"}
_DQN = {"envs": 10, "batch_size": 128, "buffer_size": 10_000, "warmup_steps": 10_000, "updates_per_step": 0.1}
_LONG_ROLLOUT = {"envs": 1, "rollout_length": 2048, "epochs": 10, "minibatches": 32}
_PQN = {"envs": 32, "rollout_length": 64, "epochs": 4, "minibatches": 16, "hidden": [256, 256]}
_GRU = {"envs": 16, "rollout_length": 128, "memory": {"name": "gru", "width": 128}, "hidden": [], "lr": 2.5e-4}
WORKLOADS = {
    "ppo-cartpole": Workload("ppo", "gymnax:CartPole-v1", 512_000, _PPO),
    "dqn-cartpole": Workload("dqn", "gymnax:CartPole-v1", 500_000, _DQN | {"hidden": [64, 64]}),
    "sac-pendulum": Workload("sac", "gymnax:Pendulum-v1", 4_000, _REPLAY),
    "ppo-halfcheetah": Workload("ppo", "gym:HalfCheetah-v5", 20_480, _PPO | _LONG_ROLLOUT),
    "sac-halfcheetah": Workload("sac", "gym:HalfCheetah-v5", 3_000, _REPLAY),
    "a2c-halfcheetah": Workload("a2c", "gym:HalfCheetah-v5", 51_200, {"envs": 4, "rollout_length": 32}),
    "td3-pendulum": Workload("td3", "gymnax:Pendulum-v1", 4_000, _REPLAY),
    "td3-halfcheetah": Workload("td3", "gym:HalfCheetah-v5", 3_000, _REPLAY),
    "pqn-cartpole": Workload("pqn", "gymnax:CartPole-v1", 204_800, _PQN),
    "ppo-cartpole-gru": Workload("ppo", "gymnax:CartPole-v1", 256_000, _GRU),
    # Nothing was tuned for these three.
    "ppo-mountaincar": Workload("ppo", "gymnax:MountainCar-v0", 51_200, _PPO | {"hidden": [256, 256]}),
    "dqn-mountaincar": Workload("dqn", "gymnax:MountainCar-v0", 60_000, _DQN | {"hidden": [64, 64]}),
    "sac-continuouscar": Workload("sac", "gymnax:MountainCarContinuous-v0", 750, _REPLAY | {"hidden": [64, 64]}),
    # These three have their presets' networks, batches and rollouts.
    "dqn-breakout": Workload("dqn", "gymnax:Breakout-MinAtar", 10_000, {"warmup_steps": 1_000}),
    "ppo-breakout": Workload("ppo", "gymnax:Breakout-MinAtar", 1_048_576, {}),
    "ppo-pong": Workload("ppo", "gym:ALE/Pong-v5", 4_096, {"eval_episodes": 1}),
}


PEERS = {
    "Rejax": ("rejax",),
    "Rejax PPO": ("rejax", "PPO"),
    "Rejax SAC": ("rejax", "SAC"),
    "Ajax": ("ajax",),
    "SB3": ("baselines", "stable_baselines3"),
    "SBX": ("baselines", "sbx"),
}


class Timing(NamedTuple):
    steps: int
    """Summed over seeds."""
    train_seconds: float
    wall_seconds: float
    megabytes: float
    compile_seconds: float | None = None
    returns: Sequence[float] = ()

    @property
    def speed(self) -> float:
        return self.steps / self.train_seconds


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("--only", default="", metavar="PATTERN", help="the rows whose name matches, such as 'dqn|sac'")
    return made


def choose(rows: Sequence[Any], arguments: argparse.ArgumentParser) -> tuple[list[Any], argparse.Namespace]:
    """The rows that the command line asks for, and its options."""
    options = arguments.parse_args()
    if not (chosen := [row for row in rows if re.search(options.only, row.name, re.IGNORECASE)]):
        arguments.error(f"no row matches {options.only}; there are {', '.join(row.name for row in rows)}")
    return chosen, options


def matrix_rate(repeats: int = 5) -> float:
    """Floating-point operations a second, in a 256 × 512 × 512 product."""
    import jax

    operands = jax.numpy.ones((256, 512)), jax.numpy.full((512, 512), 1 / 512)
    times = timeit.repeat(lambda: jax.block_until_ready(_products()(*operands)), number=1, repeat=repeats)
    return 200 * 2 * 256 * 512 * 512 / min(times)


@functools.cache
def _products() -> Any:
    import jax

    return jax.jit(lambda x, weight: jax.lax.fori_loop(0, 200, lambda _, x: x @ weight, x))


def report(holds: bool, line: str) -> bool:
    print(f"{'pass' if holds else 'FAIL'}  {line}", flush=True)
    return holds


def median(timings: Sequence[Timing]) -> Timing:
    """The run of median speed; of two, the slower."""
    return sorted(timings, key=lambda timing: timing.speed)[(len(timings) - 1) // 2]


def select_contenders(timings: Mapping[str, Sequence[Timing]]) -> tuple[str, ...]:
    """The peers to time again, given each peer's `timings` so far."""
    speeds = {peer: median(runs).speed for peer, runs in timings.items()}
    return tuple(peer for peer, speed in speeds.items() if speed > FAR_BEHIND * max(speeds.values()))


def time_paceline(workload: str, from_python: bool = False, **changes: Any) -> Timing:
    """One run, through the ordinary command or function, in a process of its own."""
    algorithm, env, steps, settings = WORKLOADS[workload]
    settings = {"steps": steps, "eval_every": 0, "device": "cpu", **settings, **changes}
    if from_python:
        call = f"paceline.train({algorithm!r}, {env!r}, **{settings!r})"
        command = [sys.executable, "-c", f"import json, paceline; print(json.dumps({call}.summary))"]
    else:
        words = (f"{key}={json.dumps(value)}" for key, value in settings.items())
        command = [*PACELINE, "train", algorithm, env, *words, "--json"]
    output, wall_seconds, megabytes = time_process(command)
    summary = json.loads(output.splitlines()[-1])
    steps, returns = ([seed[key] for seed in summary["seeds"]] for key in ("env_steps", "return"))
    return Timing(sum(steps), summary["train_seconds"], wall_seconds, megabytes, summary["compile_seconds"], returns)


@functools.cache
def peer_command(peer: str, job: str = "time", python: str | None = None) -> list[str]:
    """What runs a peer's script for that job: with `python`, or else in its timing script's environment."""
    (name, *arguments), folder, uv = PEERS[peer], Path(__file__).with_name("peers"), [sys.executable, "-m", "uv"]
    if python is None:
        script = ["--script", str(folder / f"time_{name}.py")]
        subprocess.run([*uv, "sync", "--quiet", "--compile-bytecode", *script], check=True)
        python = subprocess.check_output([*uv, "python", "find", *script], text=True).strip()
    return [python, str(folder / f"{job}_{name}.py"), *arguments]


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    """Processes started within find no programs that were compiled before."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"XDG_CACHE_HOME": folder, "AJAX_JAX_COMPILE_CACHE_DIR": f"{folder}/ajax"}
        _VARIABLES.append(_VARIABLES[-1] | variables)
        try:
            yield
        finally:
            _VARIABLES.pop()


def time_process(command: Sequence[Any], status: int = 0, limit: float = 1e6) -> tuple[str, float, float]:
    """Its standard output, wall seconds and peak resident megabytes. It runs in an empty folder.

    At the `limit` it is killed, and its output is empty.
    """
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        options = {"cwd": folder, "env": _VARIABLES[-1], "stdout": subprocess.PIPE, "stderr": errors}
        began = time.perf_counter()
        with subprocess.Popen([*map(str, command)], **options) as process:
            timer = threading.Timer(limit, os.kill, (process.pid, signal.SIGKILL))
            timer.start()
            output = process.stdout.read().decode()
            timer.cancel()
            _, ending, usage = os.wait4(process.pid, 0)
        if (seconds := time.perf_counter() - began) < limit and os.waitstatus_to_exitcode(ending) != status:
            errors.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
    return output * (seconds < limit), seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
