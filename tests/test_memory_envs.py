"""The envs that need a memory: the T-maze, Craftax, and any with part of its observation hidden."""

import dataclasses
import itertools
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import EXAMPLES, series

import paceline
from paceline.envs import from_functions, sources
from paceline.envs.compiled import CompiledCopies
from paceline.envs.spaces import Spaces
from paceline.envs.tmaze import DOWN, LEFT, RIGHT, UP
from paceline.maths.random import Purpose, stream

SHORT = {"hidden": [8], "eval_every": 0, "eval_episodes": 2, "progress": False}


def walk(seed, actions, **options):
    env, key = sources.resolve("TMaze", options), jax.random.key(seed)
    position, outcomes = env.reset(key), []
    first = position.obs[0]
    for i, action in enumerate(actions):
        outcomes.append(env.step(jax.random.fold_in(key, i), position.state, action))
        position = outcomes[-1].position
    return first, jax.tree.map(lambda *steps: np.array(steps), *outcomes)


def test_tmaze_worked_by_hand():
    cues = set()
    for seed, turn in itertools.product(range(4), (UP, DOWN)):
        first, steps = walk(seed, [LEFT, UP, RIGHT, RIGHT, LEFT, DOWN, RIGHT, RIGHT, LEFT, RIGHT, turn], length=4)
        cues.add(cue := tuple(first[:2].tolist()))
        correct, obs = cue == {UP: (0, 1), DOWN: (1, 0)}[turn], steps.position.obs[0]
        assert not first[2:].any() and not obs[:, :2].any()
        assert (obs[:, 2:10] @ 2 ** np.arange(8)[::-1]).tolist() == [0, 0, 1, 3, 1, 1, 3, 2, 2, 2, 2]
        assert 0.3 < obs[:, 10:].mean() < 0.7
        np.testing.assert_allclose(steps.reward, [-0.1] * 10 + [4 if correct else -1])
        assert steps.terminated.tolist() == [False] * 10 + [True] and steps.info["success"][-1] == correct
    assert cues == {(0, 1), (1, 0)}


def test_tmaze_time_limit_is_no_termination():
    steps = walk(0, [UP] * 3, max_episode_steps=3)[1]
    assert steps.truncated.tolist() == [False, False, True] and not steps.terminated.any()


def test_pool_never_deals_a_start_twice():
    """At times more episodes end at once than the pool holds."""

    def reset(key):
        return (start := jax.random.uniform(key, (2,))), start

    def step(key, start, action):
        return start, start, 0.0, action == 1, False, {}

    spaces = Spaces.from_gymnasium("env", gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Discrete(2))
    env = dataclasses.replace(from_functions.adapt("env", spaces, None, reset, step), costly_reset=True)
    copies, ends = CompiledCopies(env, 20), np.random.default_rng(0).random((30, 20)) < np.linspace(0, 1, 30)[:, None]

    def advance(standing, now):
        return copies.step(standing, *now)[0], standing.state

    first, chance = copies.reset(jax.random.key(0)), copies.draw(jax.random.key(1), len(ends))
    starts = np.asarray(jax.lax.scan(advance, first, (ends.astype(np.int32), chance))[1])
    np.testing.assert_array_equal((starts[1:] != starts[:-1]).any(-1), ends[:-1])
    assert len(np.unique(starts.reshape(-1, 2), axis=0)) == 20 + ends[:-1].sum()


@pytest.mark.parametrize("env", ["gymnax:Pendulum-v1", "gym:Pendulum-v1"])
def test_hidden_elements_never_reach_the_policy(env):
    run = paceline.train("a2c", env, hide=[2], normalize_obs=True, steps=200, **SHORT)
    still, fast, elsewhere = paceline.load(run).act([[1, 0, 0], [1, 0, 5], [0, 1, 0]])
    assert still == fast != elsewhere


@pytest.mark.slow
def test_craftax_tells_death_from_the_time_limit_and_logs_its_score():
    task = "craftax:Craftax-Classic-Symbolic-v1"
    env, key = sources.resolve(task, {"max_timesteps": 5}), stream(0, Purpose.ENV)

    @jax.jit
    def endings(health, time):
        state = env.reset(key).state
        step = jax.vmap(lambda h, t: env.step(key, state.replace(player_health=h, timestep=t), 0)[2:4])
        return jnp.stack(step(health, time), 1)

    assert endings(np.int32([9, 0, 9]), np.int32([0, 0, 4])).tolist() == [[0, 0], [1, 0], [0, 1]]
    sizes = {"envs": 2, "rollout_length": 30, "minibatches": 1, "steps": 240}
    run = paceline.train("ppo", {"name": task, "max_timesteps": 40}, **sizes, **SHORT)
    rates = run.metrics[run.metrics.metric.str.startswith("eval/Achievements/")].value
    assert len(rates) == 22 and 0 < rates.max() <= 100 and set(series(run, "train/length")) == {40}
    assert run.score == pytest.approx(np.expm1(np.log1p(rates).mean()))


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("dqn", "TMaze", {"memory": "gru"}, "dqn cannot use a memory. Use ppo, a2c or pqn"),
        ("sac", "Pendulum-v1", {"memory": "gru"}, "sac cannot use a memory"),
        ("ppo", "TMaze", {"memory": "agalit"}, "Did you mean agalite"),
        ("ppo", "TMaze", {"memory.width": 8}, "does nothing without a memory"),
        ("ppo", "TMaze", {"memory": "gru", "memory.window": 8}, r"memory=gru has no setting memory\.window"),
        ("ppo", "TMaze", {"memory": "agalite", "memory.frequencies": 1}, r"memory\.frequencies=1 .*cannot be used"),
        ("ppo", "TMaze", {"memory": "gru", "envs": 6, "minibatches": 4}, "Try minibatches=2"),
        ("ppo", "TMaze", {"env.length": 300}, r"env\.length=300 cannot be used"),
        ("ppo", "CartPole-v1", {"hide": [4]}, "0 to 3"),
    ],
)
def test_refusals(algorithm, env, settings, message):
    with pytest.raises(paceline.InputError, match=message):
        paceline.train(algorithm, env, **settings)


@pytest.mark.parametrize(
    ("old", "new"), [("jnp.zeros_like(", "jnp.ones_like("), ("total, total", "total, total[:, :1]")]
)
def test_own_core_is_tried_out_first(old, new):
    source = (EXAMPLES / "leaky_memory.py").read_text("utf-8")
    Path("mine.py").write_text(source.replace(old, new), "utf-8")
    with pytest.raises(paceline.InputError, match=r"blank\(\) must be zeros"):
        paceline.show("ppo", "TMaze", memory="mine.py:Leaky")
