"""Real processes, killed at random moments."""

import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
import sinks
from cases import results

import paceline

pytestmark = pytest.mark.usefixtures("usual_compiler_in_subprocesses")

COMMAND = [sys.executable, "-m", "paceline"]
SMALL = ["hidden=[8]", "batch_size=8", "warmup_steps=100", "eval_episodes=1", "seeds=3"]
# Rounds are short, so that a brief run has many checkpoints.
HURRIED = [
    sys.executable,
    "-c",
    "import paceline.training.trainer as t, paceline.cli as c; t._ROUND_SECONDS = 0.01; c.main()",
]


def newest():
    return max((int(path.name.split("-")[1]) for path in Path("run/checkpoint").glob("state-*")), default=0)


def kill(words, when):
    with subprocess.Popen([*HURRIED, *words]) as process:
        while not when():
            assert process.poll() is None, "it ended before it could be killed"
            time.sleep(0.0002)
        process.kill()


def mid_save():
    target = newest() + 2
    return lambda: newest() >= target and any(Path("run/checkpoint").glob(".*.partial"))


def at_random(chance):
    target, delay = newest() + chance.randint(2, 4), chance.uniform(0, 0.1)
    return lambda: newest() >= target and not time.sleep(delay)


@pytest.mark.parametrize(
    "words",
    [
        [
            "td3",
            "gym:Hopper-v5",
            "steps=2000",
            "n_step=2",
            "buffer_size=700",
            "env_workers=1",
            "track=[tensorboard,wandb]",
        ],
        ["dqn", "Breakout-MinAtar", "steps=6000", "encoder=flatten", "buffer_size=1000"],
    ],
    ids=["mujoco", "compiled"],
)
@pytest.mark.slow
def test_killed_run_ends_as_the_unbroken_one_does(words):
    subprocess.run([*COMMAND, "train", *words, *SMALL, "out=unbroken"], check=True)
    train = ["train", *words, *SMALL, "out=run", "checkpoint_every=0"]
    kill(train, mid_save())
    kill(train, at_random(random.Random(0)))
    kill(["resume", "run", "checkpoint_every=0.05"], at_random(random.Random(1)))
    subprocess.run([*COMMAND, "resume", "run"], check=True)
    assert results("run") == results("unbroken")
    assert len(list(Path("run/checkpoint").glob("state-*"))) == 2 and not list(Path("run").rglob("*.partial"))
    if "track" in words[-1]:
        run = paceline.Run.open(Path("run"))
        assert sinks.in_tensorboard(run) == sinks.in_wandb(run) == sinks.in_csv(run)
        assert len(sinks.in_csv(run)) == 3 and not run.metrics.duplicated(["seed", "env_steps", "metric"]).any()
