"""Rates and returns on the terminal, across the change from offline updates to env steps."""

import json
from pathlib import Path

import jax
import pytest

from paceline.display import progress, results
from paceline.runs.record import Record
from paceline.settings.layers import Layer
from paceline.settings.resolution import resolve

STORED = Path(__file__).with_name("stored") / "format-1"


@pytest.fixture
def record(monkeypatch):
    """The record of a run with 1,000 offline updates and then 600 env steps, as its offline phase ends at 100 s."""
    request = {"algorithm": "iql", "env": f"{STORED / 'envs.py'}:Host", "data": STORED / "data/discrete.npz"}
    experiment = resolve([Layer.of_user("test", request | {"offline_updates": 1_000, "steps": 600})])
    record = Record(Path("run"), experiment, jax.devices(), None, [])
    record.note_time(980, 98, 0)
    record.note_time(1_000, 100, 0)
    seed = record.seeds[0]
    seed.step, seed.updates, seed.latest = 1_000, 1_000, {"eval/return": 7.0}
    monkeypatch.setattr(progress, "_PLAIN_LINE_SECONDS", 0)
    return record


def advance_online(record):
    """300 env steps in 1 s, which is too short for the timeline to keep a point for its time alone."""
    record.note_time(1_150, 100.5, 0)
    record.note_time(1_300, 101, 0)
    seed = record.seeds[0]
    seed.step, seed.updates, seed.env_steps = 1_300, 1_300, 300
    seed.latest["train/return"] = 2.0


def test_progress_line_labels_each_rate_and_return(record, capsys):
    display = progress.Display()
    display.update(record, [], 1_600)
    assert capsys.readouterr().err.endswith("10 offline updates/s  0:01:00 left  eval return 7\n")
    advance_online(record)
    display.update(record, [], 1_600)
    assert capsys.readouterr().err.endswith("300 steps/s  0:00:01 left  train return 2  eval return 7\n")


def test_final_rates_divide_each_phase_by_its_own_time(record, capsys):
    results.run(record.summarize("stopped").summary, record.path)
    assert "; 10 offline updates/s." in capsys.readouterr().out
    advance_online(record)
    results.run(record.summarize("stopped").summary, record.path)
    assert "; 10 offline updates/s, then 300 steps/s." in capsys.readouterr().out


def test_final_rate_without_an_offline_phase(capsys):
    summary = json.loads((STORED / "ppo/summary.json").read_text())
    results.run(summary | {"train_seconds": 2.0}, Path("run"))
    assert "; 550 steps/s." in capsys.readouterr().out
