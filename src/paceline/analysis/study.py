"""Runs as read from their folders."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from paceline.errors import InputError, some
from paceline.runs.files import METRICS, PLANNED, SUMMARY, Run, planned_in

_COLUMNS: Any = {"seed": "int64", "env_steps": "int64", "updates": "int64", "metric": "category", "value": "float64"}
_END_OF_A_RUN = b"-1,0,0,,\n"
"""No seed is below 0."""


def find(paths: Iterable[Path], missing: Iterable[Path], remarks: list[str]) -> list[Run]:
    """Those that are named, and those in the folders that are, at any depth."""
    runs, seen, planned = [], set(), list(missing)
    for path in paths:
        if not path.is_dir():
            raise InputError(f"There is no folder {path}. Name a run, or a folder of runs.")
        for folder, inner, files in os.walk(path, followlinks=True):
            here, deeper = Path(folder), sorted(name for name in inner if not name.startswith("."))
            inner.clear()
            if here.resolve() in seen:
                continue
            seen.add(here.resolve())
            if PLANNED in files:
                planned += [here / name for name in planned_in(here)]
            if SUMMARY in files and (run := _opened(here, remarks)):
                runs.append(run)
            else:
                inner += deeper
    if absent := [str(path) for path in planned if not (path / SUMMARY).exists()]:
        remarks.append(f"Planned, but not started, failed to start or since removed: {some(absent)}.")
    if not runs:
        raise InputError(f"No run was found. {remarks[0] if remarks else 'Name a run, or a folder of runs.'}")
    return runs


def _opened(folder: Path, remarks: list[str]) -> Run | None:
    try:
        return Run.open(folder, for_report=True)
    except InputError as error:
        remarks.append(f"Left out: {error}")
    return None


def read_metrics(runs: Sequence[Run]) -> pandas.DataFrame:
    """The rows of all, with each one's `run` and training `seconds`. They are parsed at once, which is much quicker."""
    texts = []
    for run in runs:
        content = (run.path / METRICS).read_bytes() if (run.path / METRICS).exists() else b""
        body = content.partition(b"\n")[2]
        # A run in progress may be halfway through its last line.
        whole = body + b"\n" if run.summary["status"] == "finished" else body[: body.rfind(b"\n") + 1]
        texts.append(whole + _END_OF_A_RUN)
    try:
        rows = _parsed(b"".join(texts))
    except ValueError:
        for run, text in zip(runs, texts, strict=True):
            try:
                _parsed(text)
            except ValueError:
                raise InputError(
                    f"{run.path / METRICS} is no longer as it was written: comma-separated UTF-8 with the columns "
                    f"{','.join(_COLUMNS)}. Save it in that form, or leave that run out."
                ) from None
        raise
    is_end = rows.seed.to_numpy() < 0
    rows = rows.assign(run=np.cumsum(is_end))[~is_end]
    edges, seconds = np.searchsorted(rows.run, np.arange(len(runs) + 1)), np.empty(len(rows))
    env_steps, updates = rows.env_steps.to_numpy(), rows.updates.to_numpy()
    for run, start, stop in zip(runs, edges, edges[1:], strict=False):
        offline = run.summary["settings"].get("offline_updates", 0)
        step = env_steps[start:stop] + np.minimum(updates[start:stop], offline)
        timeline = np.array(run.summary["timeline"])
        seconds[start:stop] = np.interp(step, timeline[:, 0], timeline[:, 1])
    return rows.assign(seconds=seconds)


def _parsed(text: bytes) -> pandas.DataFrame:
    return pandas.read_csv(
        io.BytesIO(text), names=[*_COLUMNS], dtype=_COLUMNS, index_col=False, keep_default_na=False, na_values=[""]
    )
