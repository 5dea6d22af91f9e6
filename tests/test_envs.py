"""Real envs, and the forms that a user's own can take."""

from pathlib import Path
from typing import NamedTuple

import gymnasium
import gymnax
import jax
import numpy as np
import probes
import pytest
from cases import Case, series

import paceline
from paceline.envs import sources
from paceline.envs.compiled import CompiledCopies
from paceline.envs.host import HostCopies
from paceline.envs.stacking import with_stack

SHORT = {"steps": 400, "hidden": [8], "eval_every": 0, "eval_episodes": 1, "progress": False}


def test_bare_id_is_looked_up_among_compiled_envs_first():
    assert [sources.resolve(name, {}).name for name in ("CartPole-v1", "FrozenLake-v1")] == [
        "gymnax:CartPole-v1",
        "gym:FrozenLake-v1",
    ]


@pytest.mark.parametrize(
    ("algorithm", "name", "settings"),
    [
        ("ppo", "gym:HalfCheetah-v5", {"rollout_length": 64}),
        ("sac", "gym:Hopper-v5", {"warmup_steps": 100, "batch_size": 16, "buffer_size": 400}),
        ("dqn", "gym:FrozenLake-v1", {"warmup_steps": 100}),
    ],
)
def test_policy_trained_on_a_gymnasium_env_acts_in_it(algorithm, name, settings):
    run = paceline.train(algorithm, name, **SHORT, **settings)
    assert [path.name for path in Path().iterdir()] == ["runs"]
    env, policy = gymnasium.make(name.removeprefix("gym:")), paceline.load(run)
    obs, _ = env.reset(seed=0)
    assert env.action_space.contains(policy.act(obs)) and env.action_space.contains(policy.act(obs, greedy=False))


def test_minatar_is_stored_as_bytes_and_played_from_floats():
    assert sources.resolve("Breakout-MinAtar", {}).spaces.obs.parts[0].dtype == "uint8"
    run = paceline.train("dqn", "Breakout-MinAtar", **SHORT, warmup_steps=100, buffer_size=200)
    env, params = gymnax.make("Breakout-MinAtar")
    assert paceline.load(run).act(env.reset(jax.random.key(0), params)[0]) in range(3)
    assert series(run, "train/length").min() > 1


def test_options_reach_the_env():
    key = jax.random.key(0)
    compiled = sources.resolve("CartPole-v1", {"max_steps_in_episode": 1})
    assert compiled.step(key, compiled.reset(key).state, 0).truncated
    host = sources.resolve("gym:Pendulum-v1", {"g": 3.0, "max_episode_steps": 5}).bank(1).copies[0]
    assert (host.unwrapped.g, host.spec.max_episode_steps) == (3.0, 5)


def test_no_turns_a_flag_off():
    env = sources.resolve("gym:CartPole-v1", {"sutton_barto_reward": "no"}).bank(1).copies[0]
    env.reset()
    assert env.step(0)[1] == 1


@pytest.mark.parametrize("limit", [5, 300])
def test_time_limit_replaces_the_envs_own(limit):
    env = sources.resolve(lambda **_: gymnasium.make("Pendulum-v1"), {"max_episode_steps": limit}).bank(1).copies[0]
    env.reset()
    assert [env.step([0])[3] for _ in range(limit)] == [False] * (limit - 1) + [True]


class Keyed(NamedTuple):
    key: jax.Array
    time: jax.Array


@pytest.mark.parametrize(
    "draw", [jax.random.uniform, lambda key: jax.random.poisson(key, 3)], ids=["uniform", "poisson"]
)
def test_compiled_env_may_keep_its_key_and_use_any_sampler(draw):
    class Env(probes.Compiled):
        def reset_env(self, key, params):
            return np.zeros(2), Keyed(key, 0)

        def step_env(self, key, state, action, params):
            return np.zeros(2), Keyed(key, state.time + 1), draw(state.key), False, {}

    run = paceline.train("ppo", Env(probes.Coin(), "discrete"), **SHORT)
    assert run.score == pytest.approx(500 if draw is jax.random.uniform else 3_000, rel=0.1)


def test_gymnax_wrapper_keeps_its_effect_and_the_true_last_observation():
    from gymnax.wrappers import FlattenObservationWrapper

    env = sources.resolve(FlattenObservationWrapper(probes.Compiled(probes.Counter(), "discrete")), {})
    position = env.reset(jax.random.key(0))
    start = position.obs[0][0]
    for step in range(7):
        position, _, _, truncated, _ = env.step(jax.random.key(step + 1), position.state, 0)
    assert truncated and position.obs[0].tolist() == [start, 7]


@pytest.mark.parametrize("kind", ["compiled", "host"])
def test_env_from_a_file_takes_options_and_an_edit_makes_another_run(kind):
    source = (
        f"import probes\ndef make(ends=False):\n    return probes.build(probes.OneState(ends), {kind!r}, 'discrete')\n"
    )
    Path("my_env.py").write_text(source)
    request = Case("ppo", kind, "discrete").request() | {"env": {"name": "my_env.py:make", "ends": True}}
    first = paceline.train(**request)
    assert (first.summary["env"], first.score) == ("my_env.py:make", 5)
    Path("my_env.py").write_text(source + "# edited\n")
    with pytest.raises(paceline.InputError, match="edited"):
        paceline.train(**request, out=first.path)


def test_faulty_env_file_is_refused_with_its_line():
    Path("my_env.py").write_text("def make():\n    return 1 / 0\n")
    with pytest.raises(paceline.InputError, match=r"my_env.py:2: ZeroDivisionError"):
        paceline.train("ppo", "my_env.py:make")


def test_env_that_disagrees_with_its_own_space_is_refused():
    env = probes.Host(probes.Coin(), "discrete")
    env.observation_space = gymnasium.spaces.Box(0, 1, (3,))
    with pytest.raises(paceline.InputError, match=r"shape \(2,\).*says \(3,\)"):
        paceline.train("ppo", env)


def test_env_that_merges_time_limit_and_termination_is_refused():
    class Old(probes.Compiled):
        def is_terminal(self, state, params):
            return state.time >= params.max_steps_in_episode

    with pytest.raises(paceline.InputError, match="is_terminated"):
        paceline.train("ppo", Old(probes.Coin(), "discrete"))


def test_env_object_is_named_for_the_env_inside():
    assert sources.resolve(gymnax.make("CartPole-v1"), {}).name.endswith(":CartPole")
    assert sources.resolve(gymnasium.make("CartPole-v1"), {}).name.endswith(":CartPoleEnv")


def test_endless_evaluation_is_cut_off_and_says_so():
    run = Case("ppo", "host", "discrete").train(probes.Probe(), eval_max_length=20)
    assert (run.score, *series(run, "eval/unfinished")) == (20, 1)


@pytest.mark.parametrize("kind", ["compiled", "host"])
def test_agent_acts_on_a_stack_that_starts_afresh_with_each_episode(kind):
    env = with_stack(sources.resolve(probes.build(probes.Counter(), kind, "discrete"), {}), 3)
    action, seen = np.zeros(1, np.int32), []
    if kind == "host":
        copies = HostCopies(env.bank(1), env.spaces)
        copies.seed([0])
        seen = [(copies.step(action).next_obs, copies.obs) for _ in range(8)]
    else:
        copies = CompiledCopies(env, 1)
        position, step = copies.reset(jax.random.key(0)), jax.jit(copies.step)
        for chance in (jax.tree.map(lambda x: x[0], copies.draw(jax.random.key(1), 1)),) * 8:
            position, outcome = step(position, action, chance)
            seen.append((outcome.position.obs, position.obs))
    times = [[obs[0][0, :, 1, 0].tolist() for obs in pair] for pair in seen]
    assert times[1] == [[0, 1, 2]] * 2 and times[6:] == [[[5, 6, 7], [0, 0, 0]], [[0, 0, 1]] * 2]
