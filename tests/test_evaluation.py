"""The eval command, and video."""

from pathlib import Path

import imageio_ffmpeg
import jax
import numpy as np
import PIL.Image
import probes
import pytest
import scipy.stats
from cases import EXAMPLES

import paceline
from paceline.algorithms.ppo import PPO
from paceline.envs import sources
from paceline.envs.stacking import with_stack
from paceline.runs import video
from paceline.settings.operation import Filming
from paceline.training.examiner import Camera

SETTINGS = {"steps": 2_000, "hidden": [8], "rollout_length": 25, "seeds": [4, 2, 7], "eval_every": 1_000, "lr": 0.02}
SHARING_A_RUN = pytest.mark.xdist_group("evaluation")


@pytest.fixture(scope="module", params=[pytest.param(name, marks=SHARING_A_RUN) for name in ("gymnax", "gym")])
def run(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return paceline.train("ppo", f"{request.param}:CartPole-v1", out=out, keep_evaluations=True, **SETTINGS)


def returns(result):
    return [seed["return"] for seed in result["seeds"]]


def test_it_repeats_the_runs_own_evaluations(run):
    logged = run.metrics.query("metric == 'eval/return'").pivot(index="env_steps", columns="seed").value[[4, 2, 7]]
    for which, expected in {"last": logged.loc[2_000], "best": logged.max(), 1_000: logged.loc[1_000]}.items():
        assert returns(paceline.evaluate(run, which=which)) == pytest.approx(list(expected))


def test_interval_is_over_seeds_or_else_over_episodes(run):
    for result in (paceline.evaluate(run, episodes=20), paceline.evaluate(run, episodes=20, seed=2)):
        values = returns(result) if len(result["seeds"]) == 3 else result["seeds"][0]["returns"]
        assert result["interval"] == pytest.approx(list(scipy.stats.ttest_1samp(values, 0).confidence_interval()))
        assert result["mean"] == pytest.approx(np.mean(values)) and len(result["seeds"][0]["returns"]) == 20


def test_sampled_and_other_episodes_differ_and_are_repeatable(run):
    usual, sampled, again, others = (
        paceline.evaluate(run, seed=2, **changes)["seeds"][0]["returns"]
        for changes in ({}, {"greedy": False}, {"greedy": False}, {"episode_seed": 1})
    )
    assert usual != sampled == again and usual != others


def test_another_env_or_other_options(run):
    assert paceline.evaluate(run, env={"name": "gym:CartPole-v1", "max_episode_steps": 3})["mean"] == 3
    option = "max_episode_steps" if run.summary["env"].startswith("gym:") else "max_steps_in_episode"
    assert paceline.evaluate(run, seed=2, **{f"env.{option}": 4})["mean"] == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "gym:Acrobot-v1"}, r"float32\[4\]\) than gym:Acrobot-v1 has \(float32\[6\]"),
        ({"which": 5}, r"one of \[0, 1000, 2000\]"),
        ({"seed": 5}, r"seeds are \[4, 2, 7\]"),
        ({"episode": 5}, "Did you mean episodes"),
        ({"episodes": 0}, "episodes=0"),
        ({"video": "film.avi"}, r"\.gif or \.mp4"),
        ({"video": "mine.gif"}, "already exists"),
        ({"video_skip": 2}, "does nothing"),
    ],
)
def test_mistake_is_named(run, changes, message):
    Path("mine.gif").touch()
    with pytest.raises(paceline.InputError, match=message):
        paceline.evaluate(run, **changes)


def test_video_shows_the_first_episode_with_its_frame_skip(run):
    length = int(paceline.evaluate(run, which=0, video="all.mp4")["seeds"][0]["returns"][0])
    assert imageio_ffmpeg.count_frames_and_secs("all.mp4")[0] == length + 1
    paceline.evaluate(run, video="films/some.GIF", video_skip=3, video_steps=7, episodes=1)
    with PIL.Image.open("films/some.GIF") as gif:
        assert (gif.n_frames, gif.size) == (4, (600, 400))


class Steady:
    """Stands in for an algorithm and its agent."""

    def blank_past(self, envs):
        return None

    def act(self, algorithm, spaces, obs, past, noise):
        return np.full((1, *spaces.action.shape), spaces.action.size - 1 or 1, spaces.action.dtype), None


@pytest.mark.parametrize(
    "name",
    [
        *["Acrobot-v1", "Pendulum-v1", "MountainCarContinuous-v0", "Breakout-MinAtar", "Catch-bsuite", "TMaze"],
        *["Pong-misc", "gym:Hopper-v5", "ALE/Breakout-v5", "envpool:CartPole-v1"],
        pytest.param("playground:PendulumSwingup", marks=pytest.mark.slow),
    ],
)
def test_each_source_renders_without_a_screen(name):
    video.prepare(".gif")
    env, frames = with_stack(sources.resolve(name, {}), 2), []
    camera = Camera(env, PPO(), True, Filming(video_steps=6, video_skip=6))
    camera.check()
    camera.film(jax.tree_util.register_static(type("Agent", (Steady,), {}))(), 0, frames.append)
    camera.close()
    assert len(frames) == 2 and (frames[0] != frames[1]).any()


@pytest.mark.parametrize("env", [f"{EXAMPLES / 'compiled_env.py'}:Warehouse", probes.Host(probes.Coin(), "discrete")])
def test_env_that_cannot_render_is_refused_before_training(env):
    with pytest.raises(paceline.InputError, match="video"):
        paceline.train("ppo", env, video="gif")
    assert not Path("runs").exists()
