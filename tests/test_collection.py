"""Recording datasets, and the benchmarks whose envs bring their own."""

from pathlib import Path

import gymnasium
import numpy as np
import ogbench
import probes
import pytest
from cases import series

import paceline
from paceline.datasets import fitting
from paceline.datasets.sources import Source
from paceline.envs import sources

SHORT = {"hidden": [8], "batch_size": 8, "offline_updates": 20, "eval_every": 0, "progress": False}
MAZE = "ogbench:pointmaze-medium-navigate-singletask-task1-v0"
SEED_THAT_MEETS_THE_GOAL = 1
WAREHOUSE = f"{Path(__file__).parents[1] / 'examples' / 'host_env.py'}:Warehouse"


@pytest.fixture(autouse=True)
def minari_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def everything(data, env):
    tables = fitting.tables(Source.of(data).read(env)[0], env)
    return tables.read(np.arange(len(tables.picks)), 1)


@pytest.mark.parametrize(("kind", "out"), [("compiled", "a.h5"), ("host", "a.npz"), ("host", "minari:mine/a-v0")])
def test_recorded_steps_are_the_envs(kind, out):
    env = probes.build(probes.Counter(), kind, "continuous")
    shown = paceline.collect("random", env, episodes=20, out=out, progress=False)
    batch = everything(out, sources.resolve(env, {}))
    assert (shown["episodes"], shown["transitions"], shown["return"]["mean"]) == (20, 140, 7)
    np.testing.assert_array_equal(batch.next_obs[0][..., 0], batch.obs[0][..., 0] + [0, 1])
    np.testing.assert_array_equal(batch.terminated, probes.Counter().terminates(*batch.next_obs[0][..., 0].T))
    assert len(np.unique(batch.obs[0][:, 0])) == 20 and np.abs(batch.action.mean(0)).max() < 0.2 < batch.action.std()
    with pytest.raises(paceline.InputError, match="already exists"):
        paceline.collect("random", env, episodes=1, out=out)


@pytest.mark.parametrize(("out", "storage"), [("a.h5", None), ("minari:a-v0", "hdf5"), ("minari:a-v0", "arrow")])
def test_nested_observations_and_masks_come_back(out, storage, monkeypatch):
    if storage is not None:
        minari = pytest.importorskip("minari")
        create = minari.create_dataset_from_buffers
        monkeypatch.setattr(minari, "create_dataset_from_buffers", lambda *a, **k: create(*a, **k, data_format=storage))
    paceline.collect("random", WAREHOUSE, episodes=3, out=out, progress=False)
    batch = everything(out, sources.resolve(WAREHOUSE, {}))
    assert len(batch.obs) == 3 and not batch.obs[-1].all()
    assert np.take_along_axis(batch.obs[-1], batch.action[:, None], 1).all()


def test_threshold_and_cap_on_attempts():
    env = probes.Host(probes.Coin(), "discrete")
    some = paceline.collect("random", env, episodes=30, min_return=3.5, max_attempts=40, out="a.h5", progress=False)
    assert 0 < some["episodes"] < 30 and some["attempts"] == 40 and some["return"]["min"] >= 3.5
    with pytest.raises(paceline.RunError, match="None of 20 episodes"):
        paceline.collect("random", env, episodes=2, min_return=1e6, out="b.h5", progress=False)
    assert not Path("b.h5").exists()


def test_minari_env_is_recovered_with_its_data():
    paceline.collect("random", {"name": "gym:Pendulum-v1", "max_episode_steps": 9}, episodes=2, out="minari:p-v0")
    run = paceline.train("bc", "minari:p-v0", **SHORT)
    assert series(run, "eval/length") == [9] and run.summary["sources"]["data"] == paceline.show("minari:p-v0")["hash"]
    assert paceline.evaluate(run)["mean"] == pytest.approx(run.score, rel=1e-4)


def test_ogbench_labels_are_the_packages_and_the_score_is_the_benchmarks():
    paceline.collect(
        "scripted", MAZE, episodes=10, episode_seed=SEED_THAT_MEETS_THE_GOAL, out="maze.npz", progress=False
    )
    _, theirs, _ = ogbench.make_env_and_datasets(MAZE.partition(":")[2], dataset_path="maze.npz")
    ours = everything("maze.npz", sources.resolve(MAZE, {}))
    for mine, key in [
        (ours.obs[0], "observations"),
        (ours.next_obs[0], "next_observations"),
        (~ours.terminated, "masks"),
    ]:
        np.testing.assert_array_equal(mine, theirs[key])
    np.testing.assert_array_equal(ours.reward, theirs["rewards"])
    assert ours.terminated.any() and ours.knows_next.all()

    env = {"name": MAZE, "max_episode_steps": 5}
    run = paceline.train("gfp", env, data="maze.npz", eval_episodes=2, env_workers=0, **SHORT)
    assert run.metrics.query("metric == 'eval/flow/score'").updates.tolist() == [16, 18, 20]
    assert paceline.show("gfp", MAZE, data="maze.npz")["settings"]["eval_envs"]["origin"] == "ogbench preset"
    assert len(series(run, "validation/loss/flow")) and run.score == 0
    assert paceline.evaluate(run, policy="flow")["policy"] == "flow"


def test_ogbench_episode_repeats_with_its_seed():
    (env,), before = sources.resolve(MAZE, {}).bank(1).copies, np.random.get_state()[1].copy()
    first, other, again = (env.reset(seed=seed)[0].tolist() for seed in (1, 2, 1))
    assert first == again != other and (np.random.get_state()[1] == before).all()
    assert isinstance(env, gymnasium.Env)


@pytest.mark.parametrize("task", ["cube-single-play", "puzzle-3x3-noisy"])
@pytest.mark.slow
def test_manipulation_script_moves_things(task):
    env = {"name": f"ogbench:{task}-singletask-v0", "max_episode_steps": 120}
    paceline.collect("scripted", env, episodes=1, out="a.npz", progress=False)
    with np.load("a.npz") as file:
        things = file["button_states"] if "puzzle" in task else file["qpos"][:, 14:17]
    assert np.abs(things - things[0]).max() > 0.05
