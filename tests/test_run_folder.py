"""What a run leaves behind, what happens when it is asked for again, and loading from it."""

import json
import shutil
from pathlib import Path

import filelock
import numpy as np
import probes
import pytest
import safetensors
from cases import series, weights

import paceline

pytestmark = pytest.mark.xdist_group("folder")

SETTINGS = {"steps": 1_000, "hidden": [8], "rollout_length": 25, "seeds": [4, 2], "eval_every": 200, "lr": 0.05}
OWN_ALGORITHM = """
from pathlib import Path
from paceline.algorithms.ppo import PPO

Path("imported").touch()

class Contrary(PPO):
    def act(self, policy, obs, noise):
        return 0 * super().act(policy, obs, noise) + 1
"""


def train(**changes):
    return paceline.train(**{"algorithm": "ppo", "env": "gym:CartPole-v1", "progress": False, **SETTINGS, **changes})


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("original"))


@pytest.fixture
def run(original):
    return paceline.Run.open(Path(shutil.copytree(original.path, "copy")))


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("[!.]*") if file.is_file()}


def test_folder_holds_the_documented_files(run):
    policies = {f"seed-{seed}/{name}.safetensors" for seed in (4, 2) for name in ("policy", "best")}
    names = {file.relative_to(run.path).as_posix().partition("/state-")[0] for file in contents(run.path)}
    assert names == {"config.yaml", "metrics.csv", "summary.json", "checkpoint", *policies}
    assert list(run.metrics) == ["seed", "env_steps", "updates", "metric", "value"]
    assert not run.metrics.duplicated(["seed", "env_steps", "metric"]).any()


def test_summary_reports_the_last_evaluation(run):
    last = run.metrics.query("metric == 'eval/return' and env_steps == 1000").set_index("seed").value
    assert run.summary["seeds"] == [
        {"seed": seed, "status": "finished", "return": last[seed], "env_steps": 1_000, "updates": 160}
        for seed in (4, 2)
    ]
    assert run.score == pytest.approx(last.mean())
    assert (run.summary["format"], run.summary["status"], run.summary["env"]) == (1, "finished", "gym:CartPole-v1")


def test_best_policy_is_from_the_best_evaluation(run):
    for seed, rows in run.metrics.query("metric == 'eval/return'").groupby("seed"):
        assert list(rows.env_steps) == [0, 200, 400, 600, 800, 1_000]
        with safetensors.safe_open(run.path / f"seed-{seed}/best.safetensors", "numpy") as file:
            saved_at = json.loads(file.metadata()["paceline"])["env_steps"]
        assert rows.set_index("env_steps").value[saved_at] == rows.value.max()


def test_load_takes_the_best_policy_or_the_last(run):
    shutil.copy(run.path / "seed-2/policy.safetensors", run.path / "seed-4/best.safetensors")
    batch = np.random.default_rng(0).normal(size=(500, 4))
    best, last, other = (paceline.load(run, *each).act(batch) for each in [(4, "best"), (4, "last"), (2, "last")])
    assert (best == other).all() and (best != last).any()


def test_saved_config_repeats_the_run_and_a_finished_run_is_skipped(run):
    again = paceline.train(config=run.path / "config.yaml")
    assert again.path.parent == Path("runs") and again.path.name.startswith("ppo-CartPole-v1-")
    np.testing.assert_array_equal(weights(again, 2), weights(run, 2))
    assert again.metrics.equals(run.metrics)
    before = contents(again.path)
    assert train(device="cpu").path == again.path and contents(again.path) == before


def test_other_settings_are_refused_with_the_difference(run):
    before = contents(run.path)
    with pytest.raises(paceline.InputError, match=r"lr: 0.05 there, 0.5 now"):
        train(out=run.path, lr=0.5)
    assert contents(run.path) == before


def test_folder_in_use_is_refused(run):
    with filelock.FileLock(run.path / ".lock"), pytest.raises(paceline.InputError, match="Another process"):
        paceline.resume(run, steps=2_000)


def test_someone_elses_files_are_not_overwritten():
    Path("config.yaml").write_text("mine")
    with pytest.raises(paceline.InputError, match="not a run's folder"):
        train(out=".")
    assert Path("config.yaml").read_text() == "mine"


def test_env_that_raises_ends_the_run_with_its_error():
    class Brittle(probes.Probe):
        def reward(self, xp, start, time, action):
            return 1 // (50 - time)

    with pytest.raises(ZeroDivisionError):
        train(env=probes.Host(Brittle(), "discrete"), out="run")
    assert paceline.Run.open(Path("run")).summary["status"] == "failed"


def test_policy_is_greedy_unless_asked_and_takes_batches(run):
    policy, batch = paceline.load(run.path, seed=2), np.random.default_rng(0).normal(size=(500, 4)) / 10
    assert policy.act(batch)[:20].tolist() == [policy.act(obs) for obs in batch[:20]]
    assert (policy.act(batch, greedy=False) != policy.act(batch, greedy=False)).any()
    with pytest.raises(paceline.InputError, match=r"shape \(3,\), but its space says \(4,\)"):
        policy.act([1, 2, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"seed": 0}, r"seeds are \[4, 2\]"), ({"which": "first"}, "last"), ({"algorithm": "dqn"}, "does not fit")],
)
def test_load_names_what_is_wrong(run, options, message):
    with pytest.raises(paceline.InputError, match=message):
        paceline.load(run, **options)


def test_damaged_policy_is_refused(run):
    file = run.path / "seed-4/policy.safetensors"
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(paceline.InputError, match="Cannot read a policy"):
        paceline.load(run)


def test_own_algorithm_trains_and_load_imports_it_only_when_told():
    Path("mine.py").write_text(OWN_ALGORITHM)
    run = train(algorithm="mine.py:Contrary", seeds=1)
    assert series(run, "train/length").max() < 12, "always pushing right topples the pole at once"
    Path("imported").unlink()
    with pytest.raises(paceline.InputError, match="algorithm="):
        paceline.load(run)
    assert not Path("imported").exists()
    assert paceline.load(run, algorithm="mine.py:Contrary").act(np.zeros(4)) == 1
