"""W&B's environment variables, including those that `wandb agent` sets. The client is real, and offline."""

import json
import types
from pathlib import Path

import pytest
import sinks
import wandb

from paceline.runs.trackers import Point, to_wandb
from paceline.settings.run import RunSettings


@pytest.fixture
def record_runs(monkeypatch):
    """Log one point for each seed in a new W&B session, with the given environment variables."""

    def record(variables, **settings):
        wandb.teardown()
        for name, value in variables.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        experiment = types.SimpleNamespace(settings=RunSettings(**settings), config=dict)
        tracker = to_wandb.Tracker(Path("run"), "abc", experiment)
        tracker.log([Point(seed, 1, {"eval/return": seed}, None) for seed in experiment.settings.seed_list])
        tracker.close(())

    Path("run").mkdir()
    yield record
    wandb.teardown()


def read_run(directory, run_id):
    """Return the run's record and its logged returns."""
    prefix, _, suffix = run_id.partition("-")
    run = types.SimpleNamespace(path=directory, summary={"id": prefix})
    header = next(record.run for record in sinks.wandb_records(run, suffix) if record.HasField("run"))
    return header, [row["eval/return"] for row in sinks.wandb_history(run, suffix)]


@pytest.mark.slow
def test_variables_apply_unless_a_setting_overrides_them(record_runs):
    Path("logs").mkdir()
    variables = {"NAME": "named", "RUN_GROUP": "grouped", "TAGS": "a,b", "JOB_TYPE": "job", "DIR": "logs"}
    record_runs(variables, seeds=(1,))
    record_runs({}, seeds=(2, 3))
    record_runs({}, seeds=(4,), **{"wandb.name": "set", "wandb.group": "other"})
    headers = [read_run("logs", f"abc-{seed}")[0] for seed in (1, 2, 3, 4)]
    assert [header.display_name for header in headers] == ["named", "named-seed-2", "named-seed-3", "set-seed-4"]
    assert [header.run_group for header in headers] == ["grouped"] * 3 + ["other"]
    assert (list(headers[0].tags), headers[0].job_type) == (["a", "b"], "job")


@pytest.mark.slow
def test_under_an_agent_the_first_seed_is_the_trial_and_every_seed_has_a_run(record_runs):
    Path("trial.yaml").write_text(json.dumps({"lr": {"value": 0.1}}))
    agent = {
        "SWEEP_ID": "sweep",
        "RUN_ID": "trial-7",
        "SWEEP_PARAM_PATH": "trial.yaml",
        "PROJECT": "tuning",
        "DIR": ".",
    }
    record_runs(agent, seeds=(1, 2, 3))
    runs = [read_run("run", run_id) for run_id in ("trial-7", "abc-2", "abc-3")]
    assert [(header.sweep_id, returns) for header, returns in runs] == [("sweep", [1]), ("", [2]), ("", [3])]
    assert {(header.project, header.run_group) for header, _ in runs} == {("tuning", "run")}
