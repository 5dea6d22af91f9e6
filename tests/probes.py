"""Tiny envs with known answers. Each is written once, and made into a compiled or a host env by `build`."""

import dataclasses
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces

LOW, HIGH = np.array([2, -0.1], np.float32), np.array([6, 0.1], np.float32)


class Probe:
    """An episode is told by `start`, uniform in [0, 1). `time` counts the steps taken, and `xp` is NumPy or JAX's."""

    limit = 1_000

    def observe(self, xp, start, time):
        return xp.stack([start, time / 100])

    def reward(self, xp, start, time, action):
        return 1.0

    def terminates(self, start, time):
        return False

    def allowed(self, xp, start, time):
        """An action mask. A compiled env puts it in a Dict observation, and a host env in `info`."""
        return None


class Counter(Probe):
    """Shows [[start], [time]] and pays 1, for seven steps. Half of the episodes terminate, as the limit falls."""

    limit = 7

    def observe(self, xp, start, time):
        return xp.stack([start, time * 1.0])[:, None]

    def terminates(self, start, time):
        return (start < 0.5) & (time == 7)


@dataclasses.dataclass
class OneState(Probe):
    """Pays 1 until it is cut off after five steps."""

    also_terminates: bool
    limit = 5

    def observe(self, xp, start, time):
        return xp.ones(1)

    def terminates(self, start, time):
        return (time == 5) & self.also_terminates


class Aim(Probe):
    """Two steps, observed as 1,000 and 1,001, each with its own best action. Acting outside the space pays NaN."""

    best_continuous = np.array([[5.0, -0.05], [3.5, 0.06]], np.float32)
    best_discrete = np.array([2, 0])
    best_choices = np.array([[2, 5], [0, 6]])

    def observe(self, xp, start, time):
        return xp.ones(1) * (1000 + time)

    def reward(self, xp, start, time, action):
        if xp.ndim(action) == 0:
            return xp.where(action == xp.asarray(self.best_discrete)[time - 1], 0.0, -1.0)
        if not xp.issubdtype(action.dtype, xp.floating):
            return -1.0 * (action != xp.asarray(self.best_choices)[time - 1]).sum()
        miss = (action - xp.asarray(self.best_continuous)[time - 1]) / (HIGH - LOW)
        return xp.where(((action >= LOW) & (action <= HIGH)).all(), -4 * (miss**2).sum(), xp.nan)

    def terminates(self, start, time):
        return time == 2


@dataclasses.dataclass
class Coin(Probe):
    """Lasts 1 or 100 steps with equal chance. The reward depends on the action, and is NaN after one given start."""

    poisoned_start: float = -1.0

    def reward(self, xp, start, time, action):
        return xp.where(start == self.poisoned_start, xp.nan, 3 * xp.sin(xp.sum(action) + 3 * start))

    def terminates(self, start, time):
        return (start < 0.5) | (time == 100)


class Fenced(Probe):
    """Pays −1 for ever. Action 2 is never allowed, the others not always, and breaking the rule pays NaN."""

    limit = 5

    def observe(self, xp, start, time):
        return xp.ones(1)

    def allowed(self, xp, start, time):
        turn = (xp.floor(start * 3) + time) % 3
        return xp.stack([turn != 0, turn != 1, turn == 3])

    def reward(self, xp, start, time, action):
        return xp.where(self.allowed(xp, start, time - 1)[action], -1.0, xp.nan)


class Ticking(Probe):
    """The same every time: nine steps, whose rewards depend on the actions."""

    limit = 9

    def observe(self, xp, start, time):
        return xp.stack([xp.sin(2.0 * time), xp.cos(time)])

    def reward(self, xp, start, time, action):
        return xp.sin(xp.sum(action) + time)


class Cued(Probe):
    """Only the first observation says which of two actions pays throughout. The third is forbidden, and pays NaN."""

    limit = 4

    def observe(self, xp, start, time):
        return xp.ones(1) * (time == 0) * (2 * (start < 0.5) - 1)

    def allowed(self, xp, start, time):
        return xp.array([True, True, False])

    def reward(self, xp, start, time, action):
        return xp.where(action == 2, xp.nan, 1.0 * (action == (start < 0.5)))


def action_space(actions):
    return {
        "discrete": gymnasium.spaces.Discrete(3),
        "continuous": gymnasium.spaces.Box(LOW, HIGH),
        "multi-discrete": gymnasium.spaces.MultiDiscrete([3, 2], start=[0, 5]),
    }[actions]


class Moment(NamedTuple):
    start: jax.Array
    time: jax.Array


class Compiled(environment.Environment):
    def __init__(self, probe, actions):
        self.probe, self.actions = probe, actions

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=self.probe.limit)

    def observation_space(self, params):
        box = spaces.Box(-np.inf, np.inf, self.probe.observe(np, 0.0, 0).shape)
        is_masked = self.probe.allowed(np, 0.0, 0) is not None
        return spaces.Dict({"seen": box, "action_mask": spaces.Box(0, 1, (3,), bool)}) if is_masked else box

    def action_space(self, params=None):
        return action_space(self.actions)

    def observe(self, state):
        seen, allowed = self.probe.observe(jnp, *state), self.probe.allowed(jnp, *state)
        return seen if allowed is None else {"seen": seen, "action_mask": allowed}

    def reset_env(self, key, params):
        state = Moment(jax.random.uniform(key), jnp.int32(0))
        return self.observe(state), state

    def step_env(self, key, state, action, params):
        state = Moment(state.start, state.time + 1)
        reward, terminated = self.probe.reward(jnp, *state, action), self.probe.terminates(*state)
        return self.observe(state), state, reward, terminated, {"time": state.time}


class Host(gymnasium.Env):
    """Writes every observation into one array, as some real envs do."""

    def __init__(self, probe, actions):
        self.probe, self.obs = probe, np.zeros_like(probe.observe(np, 0.0, 0), np.float32)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.obs.shape)
        self.action_space = action_space(actions)

    def mask(self):
        allowed = self.probe.allowed(np, self.start, self.time)
        return {} if allowed is None else {"action_mask": allowed}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.time = np.float32(self.np_random.random()), 0
        self.obs[:] = self.probe.observe(np, self.start, self.time)
        return self.obs, self.mask()

    def step(self, action):
        self.time += 1
        state = (self.start, self.time)
        self.obs[:] = self.probe.observe(np, *state)
        reward, terminated = float(self.probe.reward(np, *state, action)), bool(self.probe.terminates(*state))
        return self.obs, reward, terminated, self.time >= self.probe.limit, {"time": self.time, **self.mask()}


def build(probe, kind, actions):
    return {"compiled": Compiled, "host": Host}[kind](probe, actions)


def recorded(probe, actions, episodes=12, expert=False):
    """Random actions, or mostly `Aim`'s best, as a dataset."""
    env, random, rows = Host(probe, actions), np.random.default_rng(0), []
    env.action_space.seed(0)
    for seed in range(episodes):
        obs, ended = env.reset(seed=seed)[0].copy(), False
        while not ended:
            action = env.action_space.sample()
            if expert and (actions == "continuous" or random.random() < 0.8):
                best = {"continuous": Aim.best_continuous, "discrete": Aim.best_discrete}.get(actions, Aim.best_choices)
                action = best[env.time] + (actions == "continuous" and 0.05 * (action - best[env.time]))
            reached, reward, terminated, truncated, _ = env.step(action)
            rows.append((obs, action, reward, obs := reached.copy(), terminated, truncated))
            ended = terminated or truncated
    keys = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))
