"""Recognises envs with another library's interface, to say what each is and how to train on it."""

from typing import Any

from paceline.errors import InputError

OLD_GYM_HINT = "Port it to gymnasium.Env, or wrap it in shimmy's GymV21CompatibilityV0 or GymV26CompatibilityV0."
_SINGLE_ENV_HINT = "Give one gymnasium.Env, or a function that returns one, and set the number of copies with envs=N."
_INTERFACES = {
    "envpool.": ("an EnvPool pool", "Name its task as envpool:ID, and set the number of copies with envs=N."),
    "gymnasium.vector.": ("a Gymnasium vector env", _SINGLE_ENV_HINT),
    "stable_baselines3.common.vec_env.": ("a Stable-Baselines3 vector env (VecEnv)", _SINGLE_ENV_HINT),
    "gym.vector.": ("a vector env of the old gym package", _SINGLE_ENV_HINT),
    "gym.": ("an env of the old gym package", OLD_GYM_HINT),
    "pettingzoo.": (
        "a PettingZoo multi-agent env",
        "paceline trains one agent: wrap it in a gymnasium.Env that acts for the other agents.",
    ),
    "dm_env.": (
        "a dm_env env",
        "Wrap it in a gymnasium.Env, such as shimmy's DmControlCompatibilityV0, or use EnvPool's as envpool:ID.",
    ),
    "mujoco_playground.": ("a MuJoCo Playground env object", "Name its task as playground:ID."),
    "brax.": (
        "a Brax env",
        "Use MuJoCo Playground's as playground:ID, or call its reset and step from a gymnax Environment.",
    ),
}
"""By the module prefix of a base class, the most specific first: a description and a hint. Nothing is imported."""


def reject_foreign_env(name: str, value: Any) -> None:
    """Raise an InputError if `value`, the object or class named `name`, has another library's interface."""
    modules = [f"{base.__module__}." for base in (value if isinstance(value, type) else type(value)).__mro__]
    for prefix, (description, hint) in _INTERFACES.items():
        if any(module.startswith(prefix) for module in modules):
            raise InputError(f"{name} gives {description}. {hint}")
