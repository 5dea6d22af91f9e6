"""A suggestion is for a misspelling or for a known equivalent, and never for a setting with another meaning."""

import pytest

import paceline
from paceline.algorithms import ALGORITHMS
from paceline.algorithms.lookup import find_algorithm
from paceline.errors import did_you_mean
from paceline.settings.foreign_names import CONVERSIONS, EQUIVALENTS
from paceline.settings.run import RunSettings


def get_refusal(algorithm, key):
    with pytest.raises(paceline.InputError, match=f"{algorithm} has no setting {key}") as refusal:
        paceline.show(algorithm, **{key: 1})
    return str(refusal.value)


@pytest.mark.parametrize(
    "key",
    [
        *("normalize_images", "reward_threshold", "clip_range_vf", "clip_obs", "eval_env", "stats_window_size"),
        *("target_kl", "episode_length", "action_repeat", "max_episodes", "kl_target", "num_atoms", "clip_vloss"),
    ],
)
@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "sac"])
def test_name_with_no_counterpart_gets_no_suggestion(algorithm, key):
    assert f"{key}. `paceline show {algorithm}` lists those it has" in get_refusal(algorithm, key)


@pytest.mark.parametrize(
    ("algorithm", "key", "expected"),
    [
        ("ppo", "normalize_advantage", "lists those it has"),
        ("sac", "n_critics", "Its counterpart, critics, belongs to rlpd and iq-learn."),
        ("rlpd", "n_critics", "Did you mean critics?"),
        ("ppo", "n_steps", "Did you mean rollout_length?"),
        ("dqn", "n_steps", "Did you mean n_step?"),
        ("ppo", "ent_coef", "Did you mean entropy_weight?"),
        ("sac", "ent_coef", "Did you mean temperature?"),
        ("ppo", "batch_size", "Use minibatches, which is the number of minibatches in a rollout, not their size."),
        ("dqn", "target_update_interval", "Use target_every, which is in updates, not in env steps."),
        ("ppo", "normalise_rewards", "Did you mean normalize_reward?"),
        ("ppo", "Rollout-Len", "Did you mean rollout_length?"),
        ("dqn", "batchsize", "Did you mean batch_size?"),
        ("dqn", "warm_up_steps", "Did you mean warmup_steps?"),
    ],
)
def test_hint_for_an_unknown_setting(algorithm, key, expected):
    assert expected in get_refusal(algorithm, key)


@pytest.mark.parametrize(
    ("typed", "name"), [("envs", "env"), ("gpus", "cpus"), ("max_x", "max_y"), ("cql", "iql"), ("a3c", "a2c")]
)
def test_one_letter_that_changes_the_meaning_is_not_a_typo(typed, name):
    assert did_you_mean(typed, [name], "No suggestion.") == "No suggestion."


def test_env_ids_match_loosely():
    with pytest.raises(paceline.InputError, match="Did you mean gym:MountainCar-v0"):
        paceline.show("ppo", "gym:MountainCars")


def test_every_counterpart_is_a_setting():
    settings = {name for algorithm in ALGORITHMS for name in find_algorithm(algorithm).value.model_fields}
    assert {*EQUIVALENTS, *CONVERSIONS} - settings - RunSettings.names().keys() == {"env"}
