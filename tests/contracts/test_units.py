"""With default settings, every online algorithm learns alike whatever the units of rewards and observations."""

import dataclasses
import tempfile

import numpy as np
import probes
import pytest
from cases import arrays, in_turn, over, results, stopped_at

import paceline


@dataclasses.dataclass
class Rescaled(probes.Aim):
    """The observation is `obs_offset`, then that plus `obs_scale`; a second element is constant."""

    reward_scale: float
    obs_scale: float
    obs_offset: float = 0.0

    def observe(self, xp, start, time):
        return xp.ones(2) * self.obs_offset + xp.arange(2)[::-1] * self.obs_scale * time

    def reward(self, xp, start, time, action):
        return self.reward_scale * super().reward(xp, start, time, action)


def train_with_defaults(case, probe, **settings):
    """Host envs of any units share their compiled programs."""
    env = probes.build(probe, "host", case.actions)
    # A2C makes one update from each rollout, where PPO makes 80.
    steps = 3_000 if case.off_policy else 40_000 if case.name == "a2c" else 24_000
    sizes = {"steps": steps, "hidden": [32], "eval_every": 0, "eval_episodes": 1}
    settings = {"out": tempfile.mkdtemp(dir=".")} | sizes | settings
    return paceline.train(case.algorithm, env, progress=False, **settings)


def skip_if_rewards_have_units(case):
    settings = paceline.show(case.algorithm, probes.build(probes.Aim(), "host", case.actions))["settings"]
    if not settings["normalize_reward"]["value"]:
        pytest.skip("the algorithm declares a setting in the reward's units, so its rewards are not normalised")


CASES = list(dict.fromkeys(case._replace(kind="host") for case in in_turn(actions=slice(2))))


@over(CASES)
def test_learns_in_tiny_and_in_huge_units(case):
    skip_if_rewards_have_units(case)
    for probe in (Rescaled(1e-5, 1e9, -1e13), Rescaled(1e9, 1e-9, 1e-5)):
        # A random policy's return is about −1.3 with either kind of action.
        assert train_with_defaults(case, probe).score / probe.reward_scale > -0.1


@over([case for case in CASES if case.actions == case.algorithm.action_spaces[0].kind])
def test_units_that_round_alike_give_the_same_weights_after_a_resume(case):
    """Multiplying by a power of two is exact, so any constant with a unit, or any lost state, changes some bit."""
    skip_if_rewards_have_units(case)
    steps = 1_536
    unbroken = train_with_defaults(case, Rescaled(2.0**-17, 2.0**30), steps=steps)
    other = Rescaled(2.0**30, 2.0**-30)
    with stopped_at(1_024):
        train_with_defaults(case, other, steps=steps, out="stopped")
    resumed = train_with_defaults(case, other, steps=steps, out="stopped")
    assert results(resumed.path) != results(unbroken.path)
    policy_names = [name for name in arrays(unbroken) if name.startswith("policy.")]
    assert policy_names
    for name in policy_names:
        np.testing.assert_array_equal(arrays(resumed)[name], arrays(unbroken)[name])
