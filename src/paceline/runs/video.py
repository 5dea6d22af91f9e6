"""Video files, through the ffmpeg that imageio-ffmpeg brings. Frames are streamed, and never all held."""

import contextlib
import importlib
import subprocess
import tempfile
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy as np

from paceline.envs.egl import select_headless_backend
from paceline.errors import InputError, require
from paceline.runs.durable import write_atomically

_FRAMES_A_SECOND = 25
_FORMATS = (".gif", ".mp4")
_PREVIEW_SIDE = 240
_LOSSLESS = ("-c:v", "libx264rgb", "-qp", 0, "-preset", "ultrafast")
_PLAYS_ANYWHERE = ("-c:v", "libx264", "-pix_fmt", "yuv420p", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2")


def prepare(suffix: str) -> None:
    if suffix.lower() not in _FORMATS:
        raise InputError(f"A video's name must end in .gif or .mp4, and not in {suffix or 'nothing'}. Rename it.")
    require("video", "video", "imageio_ffmpeg", install="imageio-ffmpeg pygame")
    select_headless_backend()


def write(path: Path, film: Callable[[Callable[[np.ndarray], None]], None]) -> None:
    """`film` is given a function to call with each frame."""
    is_gif = path.suffix.lower() == ".gif"
    with tempfile.TemporaryDirectory() as scratch:
        movie, pipes = Path(scratch, "movie.mp4"), []
        with contextlib.ExitStack() as running:

            def add(frame: np.ndarray) -> None:
                if not pipes:
                    height, width, _ = frame.shape
                    raw = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", _FRAMES_A_SECOND)
                    codec = _LOSSLESS if is_gif else _PLAYS_ANYWHERE
                    pipes.append(running.enter_context(_ffmpeg(*raw, "-i", "-", *codec, movie)))
                pipes[0].write(frame.tobytes())

            film(add)
        write_atomically(path, _as_gif(movie, "null") if is_gif else movie.read_bytes())


def preview(path: Path) -> bytes:
    """As a small GIF."""
    return _as_gif(path.resolve(), f"scale={_PREVIEW_SIDE}:{_PREVIEW_SIDE}:force_original_aspect_ratio=decrease")


def _as_gif(movie: Path, resizing: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        palette, gif = Path(scratch, "palette.png"), Path(scratch, "movie.gif")
        choosing = ("-vf", f"{resizing},palettegen", palette)
        using = ("-i", palette, "-lavfi", f"[0]{resizing}[frames];[frames][1]paletteuse=dither=none", gif)
        for arguments in (choosing, using):
            with _ffmpeg("-i", movie, *arguments):
                pass
        return gif.read_bytes()


@contextlib.contextmanager
def _ffmpeg(*arguments: Any) -> Generator[Any]:
    """Gives its standard input."""
    command = [importlib.import_module("imageio_ffmpeg").get_ffmpeg_exe(), "-v", "error", *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        yield process.stdin
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "ffmpeg")
