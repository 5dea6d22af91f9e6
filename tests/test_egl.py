"""Envs that render with EGL, without a display."""

import ctypes
import os
import subprocess
import sys

import pytest

from paceline.envs import egl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="EGL is used only on Linux")

SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium, mujoco, numpy as np
from paceline.envs import sources
from paceline.envs.banks import Origin

def make_pixel_env():
    options = {"width": 32, "height": 32, "default_camera_config": {"distance": 2, "lookat": np.zeros(3)}}
    env = gymnasium.make("InvertedPendulum-v5", render_mode="rgb_array", **options)
    return gymnasium.wrappers.AddRenderObservation(env)

env = sources.resolve(make_pixel_env if sys.argv[1] == "own" else sys.argv[1], {})
actions = np.ones((1, *env.spaces.action.shape), np.float32)
expected_bank, bank = env.bank(1), env.bank(1)
expected = [expected_bank.reset([0], [Origin(3)])[0], expected_bank.step([0], actions).next_obs[0]]
with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
    frames = [first_thread.submit(bank.reset, [0], [Origin(3)]).result()[0]]
    expected_bank.close()
    frames.append(second_thread.submit(bank.step, [0], actions).result().next_obs[0])
bank.close()
np.testing.assert_array_equal(frames, expected)
assert all(len(np.unique(frame)) > 10 for frame in frames)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["own", "ogbench:visual-antmaze-medium-navigate-singletask-v0"])
def test_env_renders_the_same_frames_from_any_thread(name):
    if name != "own":
        pytest.importorskip("ogbench")
    omitted = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY")
    variables = {key: value for key, value in os.environ.items() if key not in omitted}
    result = subprocess.run([sys.executable, "-c", SCRIPT, name], env=variables, capture_output=True, text=True)
    assert result.returncode == 0 and "Exception ignored" not in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("variables", "has_library", "expected"),
    [
        ({}, True, "egl"),
        ({"DISPLAY": ""}, True, "egl"),
        ({"DISPLAY": ":0"}, True, None),
        ({"MUJOCO_GL": "osmesa"}, True, "osmesa"),
        ({}, False, None),
    ],
)
def test_egl_is_selected_only_where_it_is_needed_and_can_load(variables, has_library, expected, monkeypatch):
    def load_library(name):
        if not has_library:
            raise OSError(name)

    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment := dict(variables))
        patch.setattr(ctypes, "CDLL", load_library)
        patch.delitem(sys.modules, "mujoco.rendering.classic.gl_context", raising=False)
        egl.select_headless_backend()
    assert environment.get("MUJOCO_GL") == expected
