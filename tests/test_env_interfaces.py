"""Reset seeds, exits and errors in an env, EnvPool's special keys, and envs of other libraries."""

import contextlib
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml

import paceline
from paceline.envs import sources
from paceline.envs.banks import Origin
from paceline.envs.from_envpool import Pool
from paceline.envs.host import HostCopies
from paceline.envs.observations import Observations, Part
from paceline.envs.workers import Workers
from paceline.errors import RunError, one_line
from paceline.runs.entry import Entry
from paceline.runs.preparation import experiment_of
from paceline.settings.env_setup import needs_envpool_filter
from paceline.settings.layers import Layer

ENV_SOURCE = """
import sys
import gymnasium

class FaultyEnv(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, exit_step=None):
        self.exit_step, self.step_count = exit_step, 0

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return 0, {}

    def step(self, action):
        self.step_count += 1
        if action == 2 or self.step_count == self.exit_step:
            sys.exit(0)
        assert action != 3
        return 2 * (action == 4), 0.0, True, False, {}
"""


def resolve_env(env, is_stored=False, **settings):
    return experiment_of([Layer("test", {"algorithm": "ppo", "env": env, **settings}, True, is_stored)]).env


@pytest.fixture
def env_file():
    Path("faulty.py").write_text(ENV_SOURCE)
    return "faulty.py:FaultyEnv"


@pytest.mark.parametrize(("is_stored", "seed_bits"), [(False, 31), (True, 32)])
def test_reset_seeds_fit_in_int32_unless_a_stored_run_had_wider_ones(env_file, is_stored, seed_bits):
    bank, origins = resolve_env(env_file, is_stored).bank(20), [Origin(2**32 - 1, episode) for episode in range(20)]
    bank.reset(range(20), origins)
    assert [env.seed for env in bank.copies] == [origin.episode_seed % 2**seed_bits for origin in origins]


@pytest.mark.slow
def test_same_command_continues_a_run_with_its_stored_seed_width(env_file):
    settings = {"steps": 64, "envs": 1, "rollout_length": 16, "hidden": [4], "eval_every": 0, "progress": False}
    run = paceline.train("a2c", env_file, reset_seed_bits=32, **settings)
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    del config["reset_seed_bits"]
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    assert paceline.train("a2c", env_file, **settings).path == run.path
    layers = [Layer.of_user("test", {"algorithm": "a2c", "env": env_file, **settings})]
    del layers[0].values["progress"]
    assert Entry.of(experiment_of(layers)).experiment.env.bank.keywords == {"seed_bits": 32}
    with pytest.raises(paceline.InputError, match="reset_seed_bits: 32 there, 31 now"):
        paceline.train("a2c", env_file, reset_seed_bits=31, **settings)


def test_exit_on_import_or_at_start_up_is_an_error(env_file):
    with pytest.raises(RunError, match=r"sys.exit\(0\) was called at faulty.py:18"):
        paceline.show("ppo", {"name": env_file, "exit_step": 1})
    Path("script.py").write_text("raise SystemExit\n")
    with pytest.raises(RunError, match=r"script.py:1"):
        paceline.train("ppo", "script.py:Env")


@pytest.mark.slow
def test_exit_during_training_fails_the_run(env_file):
    with pytest.raises(RunError, match=r"faulty.py:18"):
        paceline.train("a2c", {"name": env_file, "exit_step": 6}, steps=1_000, hidden=[4], out="run", progress=False)
    assert paceline.Run.open(Path("run")).summary["status"] == "failed"


def test_worker_finds_a_module_in_the_working_directory_and_reports_its_faults(monkeypatch):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    monkeypatch.setitem(gymnasium.registry, "LocalFaulty-v0", None)
    del gymnasium.registry["LocalFaulty-v0"]
    Path("local_envs.py").write_text(ENV_SOURCE + "gymnasium.register('LocalFaulty-v0', 'local_envs:FaultyEnv')\n")
    with contextlib.closing(Workers(sources.resolve("gym:local_envs:LocalFaulty-v0", {}), 1)) as workers:
        bank = workers.bank(1, 1)
        bank.reset([0], [Origin(0)])
        with pytest.raises(paceline.InputError, match=r"step 1 .*observation is 2, outside"):
            bank.step([0], [4])
        with pytest.raises(RunError, match=r"sys.exit\(0\) was called at local_envs.py:18"):
            bank.step([0], [2])
        with pytest.raises(AssertionError) as raised:
            bank.step([0], [3])
    assert one_line(raised.value) == "AssertionError at local_envs.py:19"


def test_exception_without_a_message_gives_its_file_and_line_once():
    Path("broken.py").write_text("def make():\n    assert False\n")
    with pytest.raises(paceline.InputError, match=r"failed: AssertionError at broken.py:2\.$"):
        sources.resolve("broken.py:make", {})


@pytest.mark.slow
def test_envpool_privileged_state_is_left_out_except_in_a_stored_run():
    name = "envpool:Go1JoystickFlatTerrain-v1"
    env, stored_env = resolve_env(name, hide=["privileged_state"]), resolve_env(name, is_stored=True)
    assert [part.name for part in env.spaces.obs.parts] == ["state"] and "privileged_state" in env.remarks[0]
    assert {part.name for part in stored_env.spaces.obs.parts} == {"state", "privileged_state"}
    assert not stored_env.remarks
    assert [needs_envpool_filter(sources.resolve(name, {}), each.spaces) for each in (env, stored_env)] == [True, False]


def test_envpool_legal_action_mask_is_the_mask_except_in_a_stored_run():
    env, masks = resolve_env("envpool:Play2048-v1"), []
    with contextlib.closing(HostCopies(env.bank(4), env.spaces)) as copies:
        copies.seed(range(4))
        for _ in range(10):
            board, mask = copies.obs
            masks.append(mask)
            outcome = copies.step(mask.argmax(1))
            assert (outcome.next_obs[0] != board).any((1, 2, 3)).all() and not outcome.terminated.any()
    assert not np.all(masks)
    assert resolve_env("envpool:Play2048-v1", is_stored=True).spaces.obs.mask is None


def test_envpool_value_that_would_be_altered_is_refused():
    pool = Pool("CartPole-v1", {}, Observations((Part((4,), "uint8"),)), 1)
    with contextlib.closing(pool), pytest.raises(paceline.InputError, match=r"steps \[0\].*\[0, 0\] is .*uint8"):
        pool.reset([0], [Origin(0)])


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("gym.core", "old gym package.*shimmy"),
        ("stable_baselines3.common.vec_env.base_vec_env", "Stable-Baselines3 vector env.*envs=N"),
        ("pettingzoo.utils.env", "PettingZoo.*one agent"),
        ("dm_env._environment", "dm_env.*gymnasium.Env"),
        ("brax.envs.base", "Brax.*playground:ID"),
    ],
)
def test_env_of_another_library_is_named(module, message):
    env_class = type("Mine", (type("Base", (), {"__module__": module}),), {})
    for given in (env_class, env_class(), lambda: env_class()):
        with pytest.raises(paceline.InputError, match=message):
            sources.resolve(given, {})


def test_gymnasium_vector_env_is_named():
    with pytest.raises(paceline.InputError, match=r"Gymnasium vector env.*envs=N"):
        sources.resolve(gymnasium.make_vec("CartPole-v1", 2), {})


def test_gymnasium_env_with_the_old_reset_is_named():
    class OldEnv(gymnasium.Env):
        def reset(self):
            return 0

    with pytest.raises(paceline.InputError, match="takes no seed, as in the old gym API"):
        sources.resolve(OldEnv, {})
