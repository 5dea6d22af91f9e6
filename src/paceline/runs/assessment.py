"""Plays a run's saved policies, and says how sure the mean is."""

import contextlib
import functools
import os
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
from pydantic import Field, field_validator
from pydantic_core import to_jsonable_python

from paceline.envs.interface import Env
from paceline.errors import InputError, RunError
from paceline.fields import Count, CountOrZero
from paceline.maths.intervals import interval
from paceline.runs import reopening, video
from paceline.runs.failures import describe_non_finite
from paceline.runs.files import Run, policy_path
from paceline.runs.playing import env_for, open_policy
from paceline.runs.policies import SavedPolicy
from paceline.runs.reopening import Say
from paceline.settings.experiment import OWN_CODE
from paceline.settings.layers import DEFAULT, Layer, env_options, merge, validate
from paceline.settings.operation import Filming
from paceline.settings.run import RunSettings, Seed
from paceline.settings.text import spell
from paceline.training.evaluation import Episodes, Exam
from paceline.training.evaluation_progress import EvaluationProgress
from paceline.training.examiner import Camera, Examiner
from paceline.training.placement import find_devices, prepare_jax


class Assessment(Filming):
    episodes: Annotated[Count, Field(le=1_000_000)] | None = None
    which: Literal["last", "best"] | CountOrZero = "last"
    greedy: bool | None = None
    seed: Seed | None = None
    episode_seed: Seed | None = None
    video: Path | None = None
    policy: str | None = None

    @field_validator("video", mode="before")
    @classmethod
    def _a_file(cls, video: Any) -> Any:
        if not isinstance(video, str | os.PathLike | None):
            raise ValueError("should name a file, such as agent.gif")
        return video and Path(video).expanduser()


def assess(run: Run, arguments: Mapping[str, Any], say: Say) -> dict[str, Any]:
    allowed = [*Assessment.names(), *OWN_CODE, "eval_envs", "eval_max_length", "device"]
    given = reopening.given_layer("eval", arguments, allowed, f"It takes {', '.join(allowed)} and env.KEY.")
    saved, wanted = reopening.saved_layer(run, given, say), validate(Assessment, merge([given]))
    if wanted.video is not None:
        video.prepare(wanted.video.suffix)
        if wanted.video.exists():
            raise InputError(f"{wanted.video} already exists. Give another video=FILE, or delete that one.")
    settings, seeds = _run_settings(saved, given, wanted), _seeds_to_play(run, wanted, say)
    prepare_jax(device=settings.device)
    # Where the run has no such seed, asking for its file refuses it.
    files = [run.policy_file(each["seed"], wanted.which) for each in seeds or [{"seed": wanted.seed}]]
    first = open_policy(files[0], saved, given, wanted.policy)
    env, options = env_for(first, saved, given, settings)
    exam = Exam.of(settings)
    described = "".join(f" env.{key}={spell(value)}" for key, value in options.items())
    if not options and env_options(saved.values):
        described = ", which is another env and does not get the run's options"
    say(f"Evaluating on {env.name}{described}.")
    with jax.default_device(find_devices(settings.device)[0]), contextlib.ExitStack() as closing:
        if wanted.video is not None:
            camera = closing.enter_context(contextlib.closing(Camera(env, first.algorithm, exam.greedy, wanted)))
            camera.check()
            video.write(wanted.video, functools.partial(camera.film, first.agent, _episode_seed(first, wanted)))
        examiner = closing.enter_context(contextlib.closing(Examiner(env, first.algorithm, exam)))
        progress, results = EvaluationProgress(say, exam.episodes), []
        for seed, policy in zip(seeds, map(first.sibling, files), strict=True):
            on_progress = functools.partial(progress.report, [seed["seed"]])
            episodes = examiner.play(policy.agent, _episode_seed(policy, wanted), on_progress)
            if cause := episodes.find_non_finite(None):
                raise RunError(f"Seed {seed['seed']} has no result. {describe_non_finite(cause.to_json())}")
            results.append(seed | _played(policy, episodes, env))
    means = [each["return"] for each in results]
    return {
        "algorithm": run.summary["algorithm"],
        "env": env.name,
        "env_options": to_jsonable_python(options, fallback=repr),
        "which": wanted.which,
        **({"policy": first.algorithm.acting} if first.algorithm.policies else {}),
        "episodes": exam.episodes,
        "greedy": exam.greedy,
        "mean": statistics.fmean(means),
        "interval": interval(means) if len(means) > 1 else results[0]["interval"],
        "interval_over": "seeds" if len(means) > 1 else "episodes",
        **({"score": statistics.fmean(each["score"] for each in results)} if env.score else {}),
        "seeds": results,
        "video": None if wanted.video is None else str(wanted.video),
    }


def _run_settings(saved: Layer, given: Layer, wanted: Assessment) -> RunSettings:
    spelt_for_training = {"eval_episodes": wanted.episodes, "eval_greedy": wanted.greedy}
    changes = {key: value for key, value in given.values.items() if key not in Assessment.names()}
    changes |= {key: value for key, value in spelt_for_training.items() if value is not None}
    layers = [saved, Layer(DEFAULT, {"device": "auto"}), Layer(given.origin, changes, from_user=True)]
    return validate(RunSettings, merge(layers))


def _seeds_to_play(run: Run, wanted: Assessment, say: Say) -> list[dict[str, Any]]:
    seeds = [each for each in run.summary["seeds"] if wanted.seed in (None, each["seed"])]
    for lost in [each for each in seeds if each["status"] == "failed"]:
        if len(seeds) > 1 and not policy_path(run.path, lost["seed"], wanted.which).exists():
            say(f"Seed {lost['seed']} is left out: it failed before it had a policy for which={wanted.which}.")
            seeds.remove(lost)
    return seeds


def _played(policy: SavedPolicy, episodes: Episodes, env: Env) -> dict[str, Any]:
    means = {name.removeprefix("eval/"): mean for name, mean in env.scored(episodes.metrics()).items()}
    returns = episodes.returns.tolist()
    return {
        "return": means["return"],
        "env_steps": policy.record["env_steps"],
        "updates": policy.record["updates"],
        "interval": interval(returns),
        **({"score": means["score"]} if env.score else {}),
        "means": means,
        "returns": returns,
    }


def _episode_seed(policy: SavedPolicy, wanted: Assessment) -> int:
    return policy.record["seed"] if wanted.episode_seed is None else wanted.episode_seed
