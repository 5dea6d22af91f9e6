"""What users stored or wrote with a released version gives the same results with every later one.

The files in tests/stored are never regenerated or edited: a change to what is stored needs a migration.
"""

import fnmatch
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import stored_results
from typer.testing import CliRunner

import paceline
from paceline import cli
from paceline.algorithms import ALGORITHMS
from paceline.networks.memory import CORES
from paceline.runs import tensors
from paceline.runs.files import FORMAT

STORED = Path(__file__).with_name("stored")
RUN_DIRECTORIES = sorted(path.parent for path in STORED.glob("format-*/*/summary.json"))
QUICK = {"ppo", "dqn", "iql-host", "a2c-host-gru"}
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-5
"""For each array, the first relative to its largest magnitude. They allow for another CPU's or compiler's rounding."""


@pytest.fixture(
    params=[pytest.param(path, marks=[] if path.name in QUICK else pytest.mark.slow) for path in RUN_DIRECTORIES],
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def stored_run(request):
    """A copy of the run in the working directory, with the code, data and expected results beside it."""
    other_runs = [path for path in RUN_DIRECTORIES if path != request.param]
    shutil.copytree(
        request.param.parent,
        ".",
        ignore=lambda directory, names: [name for name in names if Path(directory, name) in other_runs],
        dirs_exist_ok=True,
    )
    return paceline.Run.open(Path(request.param.name))


def assert_matches_expected(run, prefix, actual):
    """Compare the arrays recorded under `prefix` with `actual`, which may also have newer metrics and arrays."""
    with np.load(Path("expected", f"{run.path.name}.npz")) as archive:
        expected = {name: array for name, array in archive.items() if name.startswith(prefix)}
    assert expected and expected.keys() - actual.keys() == set()
    for name, array in expected.items():
        magnitude = np.abs(array).max(initial=0)
        tolerance = RELATIVE_TOLERANCE * magnitude + ABSOLUTE_TOLERANCE if array.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual[name], array, rtol=0, atol=tolerance, err_msg=name, strict=True)


def test_policy_gives_the_recorded_actions(stored_run):
    assert_matches_expected(stored_run, "actions/", stored_results.compute_actions(stored_run))


def test_evaluation_gives_the_recorded_returns(stored_run):
    assert_matches_expected(stored_run, "returns/", stored_results.compute_returns(stored_run))


def test_resume_gives_the_recorded_policies_and_metrics(stored_run):
    # In float32, CartPole's unstable dynamics amplify another compiler's rounding until the episodes differ.
    is_chaotic = stored_run.summary["env"] == "gymnax:CartPole-v1"
    prefix = "resumed/seed-0/steps/eval/" if is_chaotic else "resumed/"
    assert_matches_expected(stored_run, prefix, stored_results.compute_resumed(stored_run))


@pytest.mark.slow
@pytest.mark.parametrize("stored_run", [STORED / "format-1/dqn"], ids=["dqn"], indirect=True)
@pytest.mark.parametrize(
    ("pattern", "prefix", "compute_results"),
    [
        ("*.optimizer_state.*.mu.*", "resumed/", stored_results.compute_resumed),
        ("rows", "resumed/", stored_results.compute_resumed),
        ("return_moments.weight", "resumed/", stored_results.compute_resumed),
        ("obs_moments.mean", "actions/", stored_results.compute_actions),
        ("policy.*.0.bias", "actions/", stored_results.compute_actions),
    ],
)
def test_comparison_detects_arrays_that_are_lost_on_reading(stored_run, pattern, prefix, compute_results, monkeypatch):
    read = tensors.read

    def read_with_zeros(path):
        arrays, record = read(path)
        return arrays | {name: np.zeros_like(arrays[name]) for name in fnmatch.filter(arrays, pattern)}, record

    monkeypatch.setattr(tensors, "read", read_with_zeros)
    results = compute_results(stored_run)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_matches_expected(stored_run, prefix, results)


def test_every_algorithm_and_memory_core_has_a_run_on_both_kinds_of_env():
    runs = [paceline.Run.open(path) for path in RUN_DIRECTORIES if path.parent.name == f"format-{FORMAT}"]
    covered = {
        (run.summary["settings"].get(role), run.summary["env"]) for run in runs for role in ("algorithm", "memory")
    }
    required = {(name, f"envs.py:{kind}") for name in (*ALGORITHMS, *CORES) for kind in ("Compiled", "Host")}
    assert required - covered == set(), "Add these to tests/make_stored_runs.py, and run it."


@pytest.mark.parametrize(
    ("algorithm", "env", "expected_name"),
    [
        ("ppo", "CartPole-v1", "ppo-CartPole-v1-adc6ec65"),
        ("pqn", "CartPole-v1", "pqn-CartPole-v1-4e3a584b"),
        ("dqn", "Breakout-MinAtar", "dqn-Breakout-MinAtar-e293feb4"),
        ("ppo", "gym:HalfCheetah-v5", "ppo-HalfCheetah-v5-21f6a361"),
        ("sac", "gym:HalfCheetah-v5", "sac-HalfCheetah-v5-87201e54"),
    ],
)
def test_default_run_directory_on_a_preset_env_is_unchanged(algorithm, env, expected_name):
    """The same command finds and resumes a user's run only under this name."""
    assert paceline.train(algorithm, env, dry_run=True, progress=False).path == Path("runs", expected_name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["compiled_env.py", "host_env.py", "leaky_memory.py", "munchausen.py"])
def test_released_example_trains_with_its_documented_command(name):
    examples = Path(shutil.copytree(STORED / "format-1/examples", "examples"))
    (command,) = (line for line in (examples / name).read_text("utf-8").splitlines() if "paceline train" in line)
    budget = "warmup_steps=16" if name == "munchausen.py" else "rollout_length=16"
    arguments = shlex.split(f"{command} {budget} steps=128 eval_every=0 eval_episodes=2 out=run")[1:]
    result = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    run = paceline.Run.open(Path("run"))
    assert run.summary["status"] == "finished" and np.isfinite(run.score)


@pytest.mark.slow
def test_released_optuna_example_searches():
    best_settings, score = runpy.run_path(str(STORED / "format-1/examples/optuna_search.py"))["search"](2, 512)
    assert best_settings.keys() == {"lr", "gae_lambda"} and score > 0
