"""Rendering without a display, through EGL. Worker processes import this, so it does not import JAX."""

import contextlib
import ctypes
import importlib
import os
import sys
from collections.abc import Callable, Generator
from typing import Any

import gymnasium


def select_headless_backend() -> None:
    """Set MUJOCO_GL=egl if it is unset and there is no display. Worker processes inherit it."""
    if sys.platform != "linux" or any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"))):
        return
    # MuJoCo cannot be imported with a backend that it cannot load, even for an env that never renders.
    if os.environ.get("PYOPENGL_PLATFORM", "egl") != "egl":
        return
    try:
        ctypes.CDLL("libEGL.so.1")
    except OSError:
        return
    os.environ["MUJOCO_GL"] = "egl"
    if backend_module := sys.modules.get("mujoco.rendering.classic.gl_context"):  # It reads MUJOCO_GL on import.
        importlib.reload(backend_module)


def release_context() -> tuple[Any, ...] | None:
    """Release this thread's EGL context, and return the arguments of `eglMakeCurrent` that restore it, if any."""
    egl: Any = sys.modules.get("OpenGL.EGL")
    if egl is None or not (context := egl.eglGetCurrentContext()):
        return None
    display, surfaces = egl.eglGetCurrentDisplay(), map(egl.eglGetCurrentSurface, (egl.EGL_DRAW, egl.EGL_READ))
    binding = (display, *surfaces, context)
    egl.eglMakeCurrent(display, egl.EGL_NO_SURFACE, egl.EGL_NO_SURFACE, egl.EGL_NO_CONTEXT)
    return binding


@contextlib.contextmanager
def suspend_context() -> Generator[None]:
    """Release this thread's EGL context, which may be the caller's own, and make it current again afterwards."""
    binding = release_context()
    try:
        yield
    finally:
        _restore_context(binding)


def _restore_context(binding: tuple[Any, ...] | None) -> None:
    if binding is not None:
        egl: Any = sys.modules["OpenGL.EGL"]
        with contextlib.suppress(egl.EGLError):  # Its owner may have destroyed it.
            egl.eglMakeCurrent(*binding)


class ContextIsolation(gymnasium.Wrapper):
    """Keeps an env's EGL context current only during its own calls, so that any thread can make the next call.

    EGL refuses a context that is current in another thread. Gymnasium's renderer never makes its context current
    again after creating it, and so would draw with that of another env.

    Args:
        make_env: Returns the env to wrap.
        **options: Passed to `make_env`.
    """

    def __init__(self, make_env: Callable[..., gymnasium.Env], **options: Any) -> None:
        self._binding: tuple[Any, ...] | None = None
        with self._bind_context():
            super().__init__(make_env(**options))

    def reset(self, **options: Any) -> Any:
        with self._bind_context():
            return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        with self._bind_context():
            return self.env.step(action)

    def render(self) -> Any:
        with self._bind_context():
            return self.env.render()

    def close(self) -> None:
        with self._bind_context():
            self.env.close()

    @contextlib.contextmanager
    def _bind_context(self) -> Generator[None]:
        with suspend_context():
            _restore_context(self._binding)
            try:
                yield
            finally:
                self._binding = release_context() or self._binding
