"""The command, in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import paceline

COMMAND = [sys.executable, "-m", "paceline"]
SMALL = ["train", "ppo", "gym:CartPole-v1", "hidden=[8]", "rollout_length=25", "out=run"]
NAN_ENV = """
import gymnasium
def make():
    print("chatter")
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: float("nan"))
"""


pytestmark = pytest.mark.usefixtures("usual_compiler_in_subprocesses")


def call(*words, **environment):
    return subprocess.run([*COMMAND, *words], capture_output=True, text=True, env=os.environ | environment)


def test_live_display_ends_in_a_result_table():
    done = call(*SMALL[:-1], "out=[red]run", "steps=1e3", TTY_COMPATIBLE="1", TTY_INTERACTIVE="1", TERM="xterm")
    assert done.returncode == 0
    assert all(text in done.stderr for text in ("steps/s", "left", "train return", "[red]run"))
    assert all(text in done.stdout for text in ("finished", "1,000", "Score", "Saved in [red]run"))


def test_failed_seed_exits_1_and_json_is_all_there_is_on_stdout():
    Path("nan.py").write_text(NAN_ENV)
    done = call(*SMALL[:2], "nan.py:make", *SMALL[3:], "steps=1e3", "--json")
    assert done.returncode == 1 and "Seed 0 failed" in done.stderr
    assert json.loads(done.stdout) == json.loads(Path("run/summary.json").read_text())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train ppo CartPole-v1 stpes=5", "Did you mean steps?"),
        ("train ppo CartPole-v1 --lr 1", "lr=VALUE"),
        ("train ppo CartPole-v1 lr = 1", "key=value"),
        ("resume steps=5", "No run is named"),
        ("eval nowhere", "not a run's folder"),
        ("export run out=a.onnx whch=best", "Did you mean which?"),
        ("list env", "Did you mean envs?"),
    ],
)
def test_bad_input_exits_2_with_one_line(words, message):
    done = call(*words.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_list_and_help_do_not_wait_for_jax():
    for words, expected in (("list", "Soft Actor-Critic"), ("--help", "train"), ("--version", "paceline 0.")):
        done = call(words, PYTHONPROFILEIMPORTTIME="1")
        assert expected in done.stdout and "typer" in done.stderr
        assert not any(f" {slow}" in done.stderr for slow in ("jax", "numpy", "pandas", "matplotlib"))


def test_list_of_envs_has_both_sources():
    assert {"gymnax:CartPole-v1", "gym:HalfCheetah-v5"} <= {each["name"] for each in paceline.available("envs")}


def test_show_prints_value_origin_and_meaning():
    rows = call("show", "dqn", "lr=0.5", COLUMNS="200").stdout.splitlines()
    assert ["lr", "0.5", "argument", "Learning", "rate."] in [row.split() for row in rows]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_the_run_after_saving(number):
    """A terminal's Ctrl-C does not reach the workers, and a scheduler's SIGTERM does."""
    with subprocess.Popen([*COMMAND, *SMALL, "steps=1e9", "eval_every=0", "env_workers=1"]) as process:
        try:
            while not Path("run/metrics.csv").exists() and process.poll() is None:
                time.sleep(0.05)
            for each in [process, *(psutil.Process(process.pid).children() if number == signal.SIGTERM else [])]:
                each.send_signal(number)
            assert process.wait(60) == 128 + number
        finally:
            process.kill()
    assert paceline.Run.open(Path("run")).summary["status"] == "stopped"
    assert paceline.load("run").act([0, 0, 0, 0]) in (0, 1)


def test_max_seconds_exits_0_and_the_other_commands_take_the_run_from_there():
    stopped = call(*SMALL, "steps=1e9", "eval_every=0", "max_seconds=0.01")
    assert stopped.returncode == 0 and "to carry on: paceline resume run" in stopped.stdout
    resumed = json.loads(call("resume", "run", "steps=3e4", "--json").stdout)
    assert (resumed["status"], resumed["seeds"][0]["env_steps"]) == ("finished", 30_000)
    assert "95% interval" in call("eval", "run", "episodes=3", "which=best").stdout


@pytest.mark.slow
def test_what_an_env_file_has_written_is_flushed_however_often_it_is_run():
    Path("noted.py").write_text(
        "import gymnasium\nlog = open('log', 'a')\nlog.write('run\\n')\nopen('count', 'ab', 0).write(b'run\\n')\n"
        "def make(): return gymnasium.make('CartPole-v1')"
    )
    assert (
        call("train", "ppo", "noted.py:make", "hidden=[8]", "epochs=1,2", "steps=1", "eval_episodes=1").returncode == 0
    )
    assert Path("log").read_text() == Path("count").read_text() != "run\n"
