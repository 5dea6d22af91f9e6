"""Pictures of gymnax's envs, most of which cannot draw themselves."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

_PIXELS_A_CELL = 24
_TWINS = {
    "CartPole": ("CartPole-v1", ("x", "x_dot", "theta", "theta_dot")),
    "Pendulum": ("Pendulum-v1", ("theta", "theta_dot")),
    "Acrobot": ("Acrobot-v1", ("joint_angle1", "joint_angle2", "velocity_1", "velocity_2")),
    "MountainCar": ("MountainCar-v0", ("position", "velocity")),
    "ContinuousMountainCar": ("MountainCarContinuous-v0", ("position", "velocity")),
}
"""For each classic task, the Gymnasium env that can draw it, and what that one's state holds."""


def painter(env: Any, params: Any, family: str | None) -> Callable[[Any], np.ndarray] | None:
    if hasattr(env, "render"):
        return lambda state: _pixels(env.render(state, params))
    if family == "minatar":
        return lambda state: _coloured(np.asarray(env.get_obs(state)))
    if family != "classic":
        return None
    task, fields = _TWINS[type(env).__name__]
    make_twin = functools.cache(lambda: gymnasium.make(task, render_mode="rgb_array").unwrapped)

    def draw(state: Any) -> np.ndarray:
        twin: Any = make_twin()
        twin.state, twin.last_u = np.array([getattr(state, field) for field in fields], float), None
        return twin.render()

    return draw


def _pixels(picture: Any) -> np.ndarray:
    """gymnax's own envs give Matplotlib's (figure, axes), or something drawn in those."""
    if (figure := picture[0] if isinstance(picture, tuple) else getattr(picture, "figure", None)) is None:
        return np.asarray(picture)
    importlib.import_module("matplotlib.pyplot").close(figure)
    canvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _coloured(channels: np.ndarray) -> np.ndarray:
    """Each cell in the colour of its first channel that is set."""
    colours = 255 * np.array([(0, 0, 0), *importlib.import_module("matplotlib").colormaps["tab10"](range(10))[:, :3]])
    cells = np.where(channels.any(-1), 1 + channels.argmax(-1) % 10, 0)
    return colours.astype(np.uint8)[cells].repeat(_PIXELS_A_CELL, 0).repeat(_PIXELS_A_CELL, 1)
