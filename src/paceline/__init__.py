"""Fast reinforcement learning in JAX: one command, one loop, many seeds."""

from paceline.api import available, collect, evaluate, export, load, report, resume, show, train
from paceline.errors import InputError, RunError, SaveError
from paceline.runs.files import Run, Sweep

__all__ = [
    "InputError",
    "Run",
    "RunError",
    "SaveError",
    "Sweep",
    "available",
    "collect",
    "evaluate",
    "export",
    "load",
    "report",
    "resume",
    "show",
    "train",
]
