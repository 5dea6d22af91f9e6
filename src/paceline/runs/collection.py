"""Records a trained, random or scripted policy as a dataset."""

import contextlib
import functools
import itertools
import os
import shutil
import signal
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field

from paceline.datasets import scripted, writing
from paceline.datasets.sources import Source
from paceline.envs import from_minari, sources
from paceline.envs.interface import CompiledEnv, Env
from paceline.errors import InputError, RunError
from paceline.fields import Count, CountOrZero, Real, Settings
from paceline.runs import durable, playing, reopening
from paceline.runs.durable import write_atomically
from paceline.runs.files import FilePath, Run, path_of
from paceline.runs.reopening import Say
from paceline.runs.signals import Signalled, noticing_signals
from paceline.settings.experiment import OWN_CODE
from paceline.settings.layers import Layer, env_options, merge, validate
from paceline.settings.run import RunSettings, Seed
from paceline.training import recorder
from paceline.training.placement import prepare_jax

_ATTEMPTS_EACH, _LINE_SECONDS = 10, 10.0
Item = TypeVar("Item")


class Scripted(Settings):
    out: Annotated[str, BeforeValidator(lambda given: os.fspath(given) if isinstance(given, os.PathLike) else given)]
    episodes: Annotated[Count, Field(le=10_000_000)]
    episode_seed: Seed = 0


class Random(Scripted):
    min_return: Real | None = None
    successful: bool = False
    max_attempts: Count | None = None
    max_length: Count = 100_000


class Trained(Random):
    which: Literal["last", "best"] | CountOrZero = "last"
    seed: Seed | None = None
    greedy: bool = True
    policy: str | None = None


class CollectionStopped(Signalled):
    """A signal stopped `collect`. `description` is that of the dataset written, or None if no episode had finished."""

    def __init__(self, signal_number: int, description: dict[str, Any] | None) -> None:
        super().__init__(signal_number)
        self.description = description


def collect(source: Run | FilePath, arguments: Mapping[str, Any], say: Say) -> dict[str, Any]:
    prepare_jax()
    kind = {"random": Random, "scripted": Scripted}.get(str(source), Trained)
    allowed = [*kind.names(), *(OWN_CODE if kind is Trained else ["env"])]
    given = reopening.given_layer("collect", arguments, allowed, f"Here it takes {', '.join(allowed)} and env.KEY.")
    if kind is Trained:
        return _from_run(Run.open(path_of(source)), given, say)
    if "env" not in given.values:
        raise InputError(f"No env is named. Give it as in `paceline collect {source} ENV episodes=100 out=data.h5`.")
    return _at_random(given, say) if kind is Random else _by_script(given, say)


def _from_run(run: Run, given: Layer, say: Say) -> dict[str, Any]:
    saved, wanted = reopening.saved_layer(run, given, say), validate(Trained, merge([given]))
    writing.check_target(wanted.out)
    policy = playing.open_policy(run.policy_file(wanted.seed, wanted.which), saved, given, wanted.policy)
    env, options = playing.env_for(policy, saved, given, validate(RunSettings, merge([saved])))
    player = recorder.Player(policy.algorithm, policy.agent, wanted.greedy)
    return _record(env, options, player, wanted, f"A policy trained with {policy.record['algorithm']}", say)


def _at_random(given: Layer, say: Say) -> dict[str, Any]:
    wanted, options = validate(Random, merge([given])), env_options(given.values)
    writing.check_target(wanted.out)
    return _record(sources.resolve(given.values["env"], options), options, None, wanted, "Random actions", say)


def _by_script(given: Layer, say: Say) -> dict[str, Any]:
    """In OGBench's own layout, with a tenth as many episodes again for validation."""
    wanted, name = validate(Scripted, merge([given])), str(given.values["env"])
    if not name.startswith("ogbench:") or wanted.out.startswith("minari:"):
        raise InputError(
            "Scripts are for OGBench, whose files hold no rewards. Write as in `paceline collect scripted "
            "ogbench:pointmaze-medium-navigate-singletask-v0 episodes=1000 out=maze.npz`."
        )
    writing.check_target(wanted.out)
    path, options = Path(wanted.out).expanduser(), env_options(given.values)
    env, validation = sources.resolve(name, options), path.with_stem(f"{path.stem}-val")
    writing.check_target(str(validation))
    episode_count, episodes = wanted.episodes + wanted.episodes // 10, []

    def write_files() -> None:
        for file, rows in ((path, episodes[: wanted.episodes]), (validation, episodes[wanted.episodes :])):
            if rows:
                arrays = {key: np.concatenate([each[key] for each in rows]) for key in rows[0]}
                write_atomically(file, writing.encoded(arrays, file.suffix))

    def describe_dataset() -> dict[str, Any]:
        return _described(wanted, env, min(len(episodes), wanted.episodes))

    with _write_on_exit(wanted.out, episodes, write_files, describe_dataset, say) as check_interrupt:
        played = scripted.episodes(name.removeprefix("ogbench:"), options, wanted.episode_seed, check_interrupt)
        with contextlib.closing(played):
            for episode in _announced(itertools.islice(played, episode_count), say):
                episodes.append(episode)
    return describe_dataset()


def _record(
    env: Env, options: dict[str, Any], player: recorder.Player | None, wanted: Random, how: str, say: Say
) -> dict[str, Any]:
    kept, best, attempts = [], -np.inf, 0
    most = wanted.max_attempts or _ATTEMPTS_EACH * wanted.episodes
    if most < wanted.episodes:
        raise InputError(f"max_attempts={most} cannot give episodes={wanted.episodes}. Raise it.")
    copies = min(wanted.episodes, 64 if isinstance(env, CompiledEnv) else 16)
    say(f"Recording {env.name}, with episodes={wanted.episodes}.")
    write_dataset = functools.partial(_write, wanted.out, env, options, kept, f"{how}, on {env.name}.")
    play = functools.partial(recorder.episodes, env, player, wanted.episode_seed, copies, wanted.max_length)
    with (
        _write_on_exit(wanted.out, kept, write_dataset, lambda: _described(wanted, env, attempts), say) as check,
        contextlib.closing(play(check)) as played,
    ):
        for episode in _announced(itertools.islice(played, most), say):
            success = episode.info.get("success", episode.info.get("is_success"))
            if wanted.successful and success is None and not kept and len(episode.rewards) < wanted.max_length:
                raise InputError(f"{env.name} reports no success. Leave out successful, and give min_return.")
            total, attempts = episode.rewards.sum(dtype=np.float64), attempts + 1
            best = max(best, total)
            if (wanted.min_return is None or total >= wanted.min_return) and (not wanted.successful or success):
                kept.append(episode)
            if len(kept) == wanted.episodes:
                break
    if not kept:
        raise RunError(
            f"None of {attempts:,} episodes was good enough, and the best return was {best:.6g}. Nothing was written. "
            "Ask for less, or raise max_attempts."
        )
    if len(kept) < wanted.episodes:
        say(f"Only {len(kept):,} of {attempts:,} episodes were good enough. For more, raise max_attempts.")
    return _described(wanted, env, attempts)


@contextlib.contextmanager
def _write_on_exit(
    out: str, episodes: list[Any], write: Callable[[], None], describe: Callable[[], dict[str, Any]], say: Say
) -> Generator[Callable[[], None]]:
    """Call `write` if `episodes` has any when the block ends, whether it returns, raises or gets a signal.

    Yields a function that raises once SIGINT or SIGTERM has arrived, for the block to call between steps. A signal
    ends in CollectionStopped, with the result of `describe`. After an early stop, `say` is told what `out` has.
    """
    error: BaseException | None = None
    with noticing_signals() as signals:

        def check_interrupt() -> None:
            if signals:
                raise KeyboardInterrupt

        try:
            yield check_interrupt
        except BaseException as caught:
            error = caught
        # Signals are counted afresh, so that a repeated Ctrl-C does not abort the write.
        with noticing_signals() as signals_while_writing:
            if episodes:
                write()
    signals += signals_while_writing
    if error is not None:
        outcome = f"{out} has the {len(episodes):,} episodes that were complete" if episodes else "nothing was written"
        say(f"Stopped early; {outcome}.")
    if isinstance(error, Exception | SystemExit):
        raise error
    if error is not None or signals:
        raise CollectionStopped(signals[0] if signals else signal.SIGINT, describe() if episodes else None) from None


def _write(out: str, env: Env, options: dict[str, Any], episodes: list[recorder.Episode], description: str) -> None:
    if out.startswith("minari:"):
        name = out.removeprefix("minari:")
        directory = from_minari.folder_of(name)
        writing.check_target(out)
        with durable.writing(directory), contextlib.ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, directory, ignore_errors=True)  # A partial dataset would block a retry.
            writing.to_minari(name, env, options, episodes, description)
            cleanup.pop_all()
    else:
        path = Path(out).expanduser()
        write_atomically(path, writing.encoded(writing.as_arrays(env, episodes), path.suffix))


def _described(wanted: Scripted, env: Env, attempts: int) -> dict[str, Any]:
    """As read back, so that it is what training will see."""
    return Source.of(wanted.out).read(env)[0].describe() | {"wanted": wanted.episodes, "attempts": attempts}


def _announced(episodes: Iterable[Item], say: Say) -> Iterator[Item]:
    last = time.perf_counter()
    for count, episode in enumerate(episodes, 1):
        if time.perf_counter() - last > _LINE_SECONDS:
            say(f"{count:,} episodes played")
            last = time.perf_counter()
        yield episode
