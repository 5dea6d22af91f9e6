"""Host envs in worker processes. Where a copy runs never changes what it does."""

import bisect
import contextlib
import itertools
import math
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np

from paceline.envs.banks import HostOutcome, Origin
from paceline.envs.interface import HostEnv
from paceline.envs.observations import Raw
from paceline.errors import InputError, one_line

_ROUND_TRIP_SECONDS = 150e-6
_BYTES_A_SECOND = 1e9
_START_SECONDS = 1.0
_CLOSE_SECONDS = 5.0


def fastest_count(env: HostEnv, copies: int, banks: int, steps: int, cores: int) -> int:
    """How many workers would soonest take `copies` copies, in `banks` banks, through `steps` steps each.

    A worker saves the time of the steps that it takes beside others, and costs a round trip for each request.
    """
    size = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in env.spaces.obs.frame_layout)

    def seconds(workers: int) -> float:
        if workers == 0:
            return steps * copies * env.step_seconds
        talking = max(workers, banks) * _ROUND_TRIP_SECONDS + copies * size / _BYTES_A_SECOND
        return _START_SECONDS + steps * (math.ceil(copies / workers) * env.step_seconds + talking)

    return min(range(min(cores, copies) + 1), key=seconds)


class WorkerError(RuntimeError):
    """A worker process died."""


class _Worker:
    def __init__(self, env: HostEnv) -> None:
        variables = {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
        if platforms := jax.config.values["jax_platforms"]:  # For an env that uses JAX itself.
            variables["JAX_PLATFORMS"] = platforms
        # Not multiprocessing, which would run the user's script again, nor a fork, which JAX's threads do not survive.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "paceline.envs.worker", str(env.file or "")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
            start_new_session=True,  # Ctrl-C is for the training process, which still needs its envs to stop cleanly.
        )
        assert self.process.stdin is not None and self.process.stdout is not None
        self.requests, self.replies = self.process.stdin, self.process.stdout
        self.lock, self._name = threading.Lock(), env.name

    def send(self, request: tuple[int, str, tuple[Any, ...]]) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` will say why.
            self.requests.write(pickle.dumps(request))
            self.requests.flush()

    def receive(self) -> Any:
        """The result, or an error for the caller to raise once every worker has answered."""
        try:
            result, failure = pickle.load(self.replies)
        except (EOFError, pickle.UnpicklingError):
            status = self.process.wait()
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            return WorkerError(f"A worker process for {self._name} {how}. With env_workers=0 the env runs in this one.")
        if failure is None:
            return result
        pickled, line, trace = failure
        try:
            error = pickle.loads(pickled)
        except Exception:
            error = RuntimeError(line)
        error.add_note(f"In a worker process:\n{trace.rstrip()}")
        return error


class _Shard(NamedTuple):
    worker: _Worker
    number: int
    first: int
    stop: int


class Workers:
    """Processes that any number of banks share, also from several threads."""

    def __init__(self, env: HostEnv, count: int) -> None:
        try:
            self._recipe = cloudpickle.dumps(env.bank)
        except Exception as error:
            raise InputError(
                f"{env.name} cannot be sent to a worker process ({one_line(error)}). Give a class or a function that "
                "makes it, or set env_workers=0."
            ) from error
        self._workers = [_Worker(env) for _ in range(count)]
        self._numbers, self._numbering = itertools.count(), threading.Lock()

    def bank(self, copies: int, banks: int) -> "RemoteBank":
        """One of `banks` that are stepped side by side, with its share of the workers."""
        shards = min(math.ceil(len(self._workers) / banks), copies)
        edges = itertools.pairwise(copies * i // shards for i in range(shards + 1))
        with self._numbering:  # Consecutive numbers put a bank's shards on different workers.
            numbered = [(next(self._numbers), edge) for edge in edges]
        bank = RemoteBank([_Shard(self._workers[n % len(self._workers)], n, *edge) for n, edge in numbered])
        bank.ask("open", {shard: (self._recipe, shard.stop - shard.first) for shard in bank.shards})
        return bank

    def close(self) -> None:
        """Workers get a moment to close their envs."""
        for worker in self._workers:
            worker.replies.close()
            with contextlib.suppress(BrokenPipeError):
                worker.requests.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for worker in self._workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(deadline - time.monotonic())
            worker.process.kill()
            worker.process.wait()


class RemoteBank:
    def __init__(self, shards: list[_Shard]) -> None:
        self.shards = shards
        # Taken in one order by every bank, so that no two can wait for each other.
        self._locks = sorted({shard.worker.lock for shard in shards}, key=id)

    def reset(self, rows: Sequence[int], origins: Sequence[Origin]) -> Raw:
        return _joined(self.ask("reset", {shard: (own, origins[part]) for shard, own, part in self._shares(rows)}))

    def step(self, rows: Sequence[int], actions: Any) -> HostOutcome:
        shares = self._shares(rows)
        outcomes = self.ask("step", {shard: (own, actions[part]) for shard, own, part in shares})
        endings = {
            part.start + i: info
            for (*_, part), outcome in zip(shares, outcomes, strict=True)
            for i, info in outcome.endings.items()
        }
        reward, terminated, truncated = _joined([outcome[1:4] for outcome in outcomes])
        next_obs = _joined([outcome.next_obs for outcome in outcomes])
        life_lost = None if outcomes[0].life_lost is None else np.concatenate([each.life_lost for each in outcomes])
        return HostOutcome(next_obs, reward, terminated, truncated, endings, life_lost)

    def render(self) -> np.ndarray:
        return self.ask("render", {self.shards[0]: ()})[0]

    def close(self) -> None:
        """The copies are closed with the workers."""

    def ask(self, method: str, arguments: Mapping[_Shard, tuple[Any, ...]]) -> list[Any]:
        with contextlib.ExitStack() as held:
            for lock in self._locks:
                held.enter_context(lock)
            for shard, given in arguments.items():
                shard.worker.send((shard.number, method, given))
            results = [shard.worker.receive() for shard in arguments]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def _shares(self, rows: Sequence[int]) -> list[tuple[_Shard, list[int], slice]]:
        """The shards that hold some of the rows, those rows as each counts them, and where they are in `rows`."""
        shares = []
        for shard in self.shards:
            part = slice(bisect.bisect_left(rows, shard.first), bisect.bisect_left(rows, shard.stop))
            if own := [row - shard.first for row in rows[part]]:
                shares.append((shard, own, part))
        return shares


def _joined(pieces: Sequence[Sequence[np.ndarray]]) -> Raw:
    return tuple(map(np.concatenate, zip(*pieces, strict=True)))
