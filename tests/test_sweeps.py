"""Grids of runs, trained together where they differ only in floats."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import probes
import pytest
from cases import EXAMPLES, forced_placement, results, stopped_at, weights
from typer.testing import CliRunner

import paceline
from paceline import cli, plugins
from paceline.errors import TooLarge
from paceline.training.driver import Driver

SMALL = {
    "steps": 200,
    "hidden": [8],
    "envs": 2,
    "eval_every": 100,
    "eval_episodes": 1,
    "log_every": 50,
    "progress": False,
}
DQN = {"warmup_steps": 20, "buffer_size": 60, "batch_size": 8, "frame_stack": 2, **SMALL}


def planned(*words):
    result = CliRunner().invoke(cli.app, ["train", *words, "--dry-run", "--json"], catch_exceptions=False)
    return {run["name"]: run["values"] for run in json.loads(result.stdout)["runs"]}


def test_command_line_yaml_and_python_give_one_grid():
    names = [
        f"{name}_lr={lr}_hidden={hidden}" for name in ("dqn", "ppo") for lr in (0.001, 0.0001) for hidden in (8, "8-8")
    ]
    typed = planned("dqn,ppo", "gym:CartPole-v1", "lr=1e-3,1e-4", "hidden=[8],[8,8]")
    assert list(typed) == names and typed[names[-1]] == {"algorithm": "ppo", "lr": 1e-4, "hidden": [8, 8]}
    Path("a.yaml").write_text(
        "algorithm: dqn, ppo\nenv: gym:CartPole-v1\nsweep: {lr: [1e-3, 1e-4], hidden: [[8], [8, 8]]}"
    )
    assert planned("--config", "a.yaml") == typed
    assert len(planned("--config", "a.yaml", "lr=0.5")) == 4
    grid = {"algorithm": ["dqn", "ppo"], "lr": np.array([1e-3, 1e-4]), "hidden": [[8], [8, 8]]}
    assert [run.path.name for run in paceline.train(env="gym:CartPole-v1", sweep=grid, dry_run=True)] == names
    assert not Path("runs").exists()


def test_names_that_would_collide_do_not():
    assert len(planned("ppo", "gym:CartPole-v1,gymnax:CartPole-v1")) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ppo", "minibatches=4,7"], "With minibatches=7: minibatches=7 does not divide"),
        (["ppo,sac"], "With algorithm=sac: sac needs continuous"),
        (["ppo", "lr=1e-3,0.001"], "same run twice"),
        (["ppo", "steps=500,000"], "commas make a sweep"),
        (["ppo", "hidden=64,64"], r"should be a list, such as \[64,64\]"),
        (["ppo", "seeds=1,2,3"], r"write seeds=\[1,2,3\]"),
        (["ppo", "track=tensorboard,wandb"], "cannot be swept"),
        (["ppo", *(f"{key}={','.join(map(str, range(1, 23)))}" for key in ("lr", "clip", "seed"))], "10,648 runs"),
        (["ppo", "launcher=rey"], "Did you mean ray"),
        (["ppo", "launcher.gpus=1"], "Give launcher=ray or launcher=slurm"),
        (["ppo", "launcher=slurm", "launcher.partition='a\n\n#SBATCH -x'"], r"launcher\.partition"),
    ],
)
def test_whole_grid_is_refused_before_anything_starts(words, message):
    with pytest.raises(paceline.InputError, match=message):
        CliRunner().invoke(cli.app, ["train", words[0], "gym:CartPole-v1", *words[1:]], catch_exceptions=False)
    assert not Path("runs").exists()


def test_commas_in_a_file_point_to_the_sweep():
    Path("a.yaml").write_text("algorithm: ppo\nenv: gym:CartPole-v1\nlr: 1e-3,1e-4")
    with pytest.raises(paceline.InputError, match=r"sweep: \{lr: \["):
        planned("--config", "a.yaml")


@pytest.mark.parametrize(("env", "vmapped"), [("gymnax:CartPole-v1", False), ("gym:CartPole-v1", True)])
def test_runs_share_one_compilation_and_are_ordinary_runs(env, vmapped):
    request = {"sweep": {"lr": [0.01, 0.001], "discount": [0.5, 0.9]}, "seeds": [3, 1], **DQN}
    with forced_placement(vmapped):
        with mock.patch.object(Driver, "compile", autospec=True, side_effect=Driver.compile) as compiling:
            unbroken = paceline.train("dqn", env, out="unbroken", **request)
            assert paceline.train("dqn", env, out="unbroken", **request).summary == unbroken.summary
        assert compiling.call_count == 1 and len({weights(run, 1).tobytes() for run in unbroken}) == 4
        with stopped_at(130):
            paceline.train("dqn", env, out="study", **request)
        resumed = paceline.train("dqn", env, out="study", **request)
    assert [results(run.path) for run in resumed] == [results(run.path) for run in unbroken]
    alone = paceline.train(config=unbroken[2].path / "config.yaml", out="alone", progress=False)
    np.testing.assert_allclose(weights(unbroken[2], 1), weights(alone, 1), atol=1e-5 * vmapped, rtol=0)


def test_only_what_is_missing_is_trained_from_wherever_it_stands():
    request = {"out": "study", **DQN}
    with stopped_at(130):
        paceline.train("dqn", "CartPole-v1", sweep={"lr": [0.01, 0.02]}, **request)
    done = paceline.resume("study/lr=0.02", progress=False)
    request["sweep"] = {"lr": [0.01, 0.02, 0.03]}
    statuses = [run["status"] for run in paceline.train("dqn", "CartPole-v1", dry_run=True, **request).summary["runs"]]
    assert statuses == ["unfinished", "finished", "new"]
    sweep = paceline.train("dqn", "CartPole-v1", **request)
    assert sweep.summary["status"] == "finished" and sweep[1].summary == done.summary
    request["sweep"]["discount"] = [0.99, 0.5]
    wider = paceline.train("dqn", "CartPole-v1", dry_run=True, **request).summary["runs"]
    assert [run["status"] for run in wider] == ["finished", "new"] * 3


class Fragile(probes.Host):
    def __init__(self, lasts=10**9):
        super().__init__(probes.Counter(), "discrete")
        self.left = lasts

    def step(self, action):
        self.left -= 1
        assert self.left, "it broke"
        return super().step(action)


def test_failures_are_listed_and_stop_nothing_else():
    sweep = paceline.train("a2c", Fragile, sweep={"env.lasts": [30, 10**9], "lr": [1e38, 0.01]}, out="study", **SMALL)
    errors = [run["error"] and run["error"][:24] for run in sweep.summary["runs"]]
    assert errors[1:] == ["AssertionError: it broke", "Seeds [0] met NaN or inf", None] and errors[0]
    assert sweep.summary["status"] == "failed" and sweep[3].score == 7
    with pytest.raises(paceline.InputError, match="holds a sweep"):
        paceline.train("a2c", Fragile, out="study", **SMALL)
    assert "it broke" in (sweep[1].path / "error.txt").read_text()


def test_runs_that_do_not_fit_together_go_in_halves(monkeypatch):
    lanes = []

    def compile_if_few(driver):
        lanes.append(len(driver.placement.lanes))
        if lanes[-1] > 2:
            raise TooLarge
        compile_all(driver)

    compile_all = Driver.compile
    monkeypatch.setattr(Driver, "compile", compile_if_few)
    sweep = paceline.train("a2c", Fragile, sweep={"lr": [0.1, 0.2, 0.3, 0.4]}, **SMALL)
    assert (sweep.summary["status"], lanes) == ("finished", [4, 2, 2])


def test_dataset_is_read_once_for_the_runs_that_share_it():
    data, env = probes.recorded(probes.Counter(), "discrete"), probes.Host(probes.Counter(), "discrete")
    with mock.patch("paceline.datasets.flat.read_arrays", side_effect=paceline.datasets.flat.read_arrays) as reading:
        sweep = paceline.train(
            "bc", env, data=data, hidden=[4], offline_updates=5, sweep={"lr": [0.1, 0.2, 0.3]}, out="a"
        )
    assert sweep.summary["status"] == "finished" and reading.call_count == 2, "once to check, and once to train"


ON_DEVICES = """
import json, sys, jax, paceline
from cases import stopped_at
for request in json.loads(sys.argv[1]):
    if stop := request.pop("stop", None):
        with stopped_at(stop):
            paceline.train(**request)
    else:
        paceline.train(**request)
"""


def on_devices(count, requests):
    variables = {"JAX_NUM_CPU_DEVICES": str(count), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", ON_DEVICES, json.dumps(requests)], env=os.environ | variables, check=True)


@pytest.mark.slow
def test_checkpoint_moves_between_numbers_of_devices():
    """Ten lanes, on four devices and then on three."""
    paceline.collect("random", "Pendulum-v1", episodes=2, out="a.h5", progress=False)
    common = {"seeds": 5, "sweep": {"lr": [0.01, 0.001]}, "device": "cpu"}
    with_data = {"data": "a.h5", "offline_updates": 100, "stream_data": True, "validation_episodes": 1}
    requests = [
        {"algorithm": "dqn", "env": "gymnax:CartPole-v1", "out": "ring", **DQN, **common},
        {
            "algorithm": "a2c",
            "env": "gym:CartPole-v1",
            "out": "host",
            "memory": "gru",
            "rollout_length": 5,
            **SMALL,
            **common,
        },
        {"algorithm": "td3-bc", "env": "Pendulum-v1", "out": "data", **DQN, **with_data, **common},
    ]
    on_devices(4, [each | {"stop": 130} for each in requests])
    assert paceline.Run.open(Path("ring/lr=0.01")).summary["device"].startswith("cpu:0,1,2,3 ")
    on_devices(3, requests)
    for request in requests:
        for alone in paceline.train(**request | {"out": f"{request['out']}-alone"}):
            sharded = paceline.Run.open(Path(request["out"], alone.path.name))
            assert sharded.summary["device"].startswith("cpu:0,1,2 ") and len(sharded.metrics) == len(alone.metrics)
            close = [np.allclose(weights(sharded, seed), weights(alone, seed), atol=1e-3) for seed in range(5)]
            assert all(close), (request["out"], close)


def test_optuna_example():
    settings, score = plugins.load(f"{EXAMPLES / 'optuna_search.py'}:search").value(trials=2, steps=1_000)
    assert settings.keys() == {"lr", "gae_lambda"} and score > 5 and len(list(Path("runs").iterdir())) == 3
