"""No setting is accepted and then ignored. A new setting joins these tests by being declared."""

import functools
import itertools
import typing

import numpy as np
import pytest
from cases import CHOSEN, KINDS, flat, in_turn, over, weights

import paceline

RUN_SETTINGS = ("steps", "envs", "normalize_obs", "normalize_reward", "frame_stack")
TESTED_ELSEWHERE = ("encoder", "double", "memory", "precision", "bounds_weight")
BASE = {"lr": 0.02, "hidden": [8]}
"""High enough for a short run to reach PPO's clip."""
ALL_IN_USE = {"optimizer": "rmsprop", "lr_schedule": "linear", "lr_end_fraction": 0.5, "target_noise_clip": 0.1}
ALL_IN_USE |= {
    "max_grad_norm": 0.01,
    "max_grad_value": 0.01,
    "reward_clip": 2.0,
    "bonus_limit": 0.01,
    "temperature": 0.5,
}
OTHER_VALUES = {"hidden": [9], "random_steps": 100, "lr_schedule": "cosine", "epsilon_schedule": "exponential"}


@over(in_turn())
def test_every_float_changes_the_policy(case):
    """Floats are arguments of the program, so one compilation serves for all of them."""
    with case.started(**BASE, **ALL_IN_USE) as trainer:
        driver, floats = trainer.driver, trainer.driver.loop.algorithm.floats()

        unused = driver.loop.algorithm.unused_with(driver.loop.spaces)

        def policy(**changes):
            group = driver.start(trainer.placement.lanes, [[*(floats | changes).values()]])
            driver.advance(group, 0, trainer.budget.iterations)
            return flat(driver.inspect(group)[0])

        usual = policy()
        np.testing.assert_array_equal(policy(), usual)
        others = {key: np.float32(value / 2 or -1) for key, value in floats.items() if key not in unused}
        assert len(others) > 8
        assert [key for key, value in others.items() if np.array_equal(policy(**{key: value}), usual)] == []


def shaping_settings():
    """The other settings, each with the first algorithm that has it."""
    owners = {}
    for case in in_turn():
        algorithm = case.algorithm()
        fields = [key for key, value in algorithm if key in algorithm.structural or not isinstance(value, float)]
        for key in (*([] if CHOSEN else RUN_SETTINGS), *fields):
            if key not in (*TESTED_ELSEWHERE, *ALL_IN_USE.keys() - {"optimizer", "lr_schedule"}, *algorithm.unused()):
                owners.setdefault(key, case)
    return [(case._replace(kind=kind), key) for (key, case), kind in zip(owners.items(), itertools.cycle(KINDS))]


def other_value(case, key):
    value = paceline.show(**case.request(**BASE))["settings"][key]["value"]
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    if isinstance(value, str):
        return next(each for each in typing.get_args(case.algorithm.model_fields[key].annotation) if each != value)
    if isinstance(value, bool):
        return not value
    return value / 2 if isinstance(value, float) else (value or 0) // 2 or 2


@functools.cache
def usual_weights(case):
    return weights(case.train(**BASE))


@pytest.mark.parametrize(("case", "key"), shaping_settings(), ids=str)
def test_another_value_gives_another_policy(case, key):
    changed = weights(case.train(**BASE | {key: other_value(case, key)}))
    assert not np.array_equal(changed, usual_weights(case))
