"""`collect` writes the finished episodes when a signal or an exception stops it."""

import itertools
import json
import signal
import sys
from pathlib import Path

import gymnasium
import numpy as np
import probes
import pytest
import typer

import paceline
from paceline import cli
from paceline.datasets import scripted
from paceline.training import recorder

MAZE = "ogbench:pointmaze-medium-navigate-singletask-task1-v0"


@pytest.fixture(autouse=True)
def set_minari_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


class Staggered(gymnasium.Env):
    """Its episodes take 2 and 50 steps in turn, counted over all instances."""

    observation_space, action_space = gymnasium.spaces.Box(0, 50, (1,)), gymnasium.spaces.Discrete(2)
    lengths = itertools.cycle((2, 50))

    def reset(self, *, seed=None, options=None):
        self.time, self.length = 0, next(self.lengths)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, self.time == self.length, False, {}


def interrupt_call(monkeypatch, owner, name, call_number, interrupt):
    """Run `interrupt` at the start of the `call_number`-th call of the attribute `name` of `owner`."""
    function, call_numbers = getattr(owner, name), itertools.count(1)

    def call_with_interrupt(*arguments):
        if next(call_numbers) == call_number:
            interrupt()
        return function(*arguments)

    monkeypatch.setattr(owner, name, call_with_interrupt)


def send_signals(*numbers):
    return lambda: [signal.raise_signal(number) for number in numbers]


@pytest.mark.parametrize(
    ("out", "signal_numbers"),
    [("a.h5", [signal.SIGINT]), ("a.npz", [signal.SIGTERM]), ("minari:a-v0", [signal.SIGINT, signal.SIGINT])],
)
def test_signal_writes_the_finished_episodes_of_a_partial_batch(out, signal_numbers, monkeypatch, capsys):
    interrupt_call(monkeypatch, recorder._Host, "step", 10, send_signals(*signal_numbers))
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(typer.Exit) as stop:
        cli.collect(["random", f"{__file__}:Staggered", "episodes=100", f"out={out}"], as_json=True)
    assert stop.value.exit_code == 128 + signal_numbers[0] and signal.getsignal(signal.SIGINT) is handler
    shown = paceline.show(out)
    assert (shown["episodes"], shown["steps"], shown["terminations"]) == (8, 16, 8)
    assert json.loads(capsys.readouterr().out)["hash"] == shown["hash"]


def test_signal_before_any_episode_ends_writes_nothing(monkeypatch):
    interrupt_call(monkeypatch, recorder._Host, "step", 1, send_signals(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        paceline.collect("random", Staggered, episodes=4, out="a.h5", progress=False)
    assert not Path("a.h5").exists()


@pytest.mark.parametrize(("interrupt", "error"), [(lambda: 1 / 0, ZeroDivisionError), (sys.exit, paceline.RunError)])
def test_exception_propagates_after_the_finished_episodes_are_written(interrupt, error, monkeypatch):
    # The second batch fails with more finished episodes than are still needed.
    interrupt_call(monkeypatch, recorder._Host, "step", 60, interrupt)
    with pytest.raises(error):
        paceline.collect("random", Staggered, episodes=18, out="a.h5", progress=False)
    assert paceline.show("a.h5")["episodes"] == 18


def test_signal_in_a_compiled_env_writes_the_finished_episodes(monkeypatch):
    interrupt_call(monkeypatch, recorder._Compiled, "step", 10, send_signals(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        paceline.collect("random", probes.build(probes.Counter(), "compiled", "discrete"), episodes=999, out="a.h5")
    assert paceline.show("a.h5")["episodes"] == 64


@pytest.mark.parametrize(("episode_number", "expected_counts"), [(4, {"a": 3}), (22, {"a": 20, "a-val": 1})])
def test_signal_in_a_script_writes_the_finished_episodes(episode_number, expected_counts, monkeypatch):
    interrupt_call(monkeypatch, scripted, "_played", episode_number, send_signals(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        paceline.collect("scripted", {"name": MAZE, "max_episode_steps": 4}, episodes=20, out="a.npz")
    assert {path.stem: paceline.show(path)["episodes"] for path in Path().glob("*.npz")} == expected_counts
