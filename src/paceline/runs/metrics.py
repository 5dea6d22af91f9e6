"""metrics.csv, which is only ever appended to, or cut back to a checkpoint."""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from paceline.errors import InputError, listing
from paceline.runs.durable import write_atomically, writing
from paceline.runs.files import METRICS, is_past
from paceline.training.budget import step_of


class Row(NamedTuple):
    seed: int
    env_steps: int
    updates: int
    metric: str
    value: float

    def step(self, offline_updates: int) -> int:
        return step_of(self.env_steps, self.updates, offline_updates)


class MetricsFile:
    def __init__(self, run: Path) -> None:
        self.path, self.count = run / METRICS, 0

    def rows(self) -> Iterator[Row]:
        if not self.path.exists():
            return
        try:
            # A kill can leave half a line at the end.
            text = self.path.read_bytes().decode("utf-8-sig", "replace")
            *lines, last = [line for line in csv.reader(io.StringIO(text, newline="")) if line] or [[]]
            if lines and tuple(lines[0]) != Row._fields:
                raise ValueError
            is_whole = len(last) == len(Row._fields) and last[-1][-1:].isdecimal()
            for seed, env_steps, updates, metric, value in [*lines[1:], last] if is_whole else lines[1:]:
                yield Row(int(seed), int(env_steps), int(updates), metric, float(value))
        except (ValueError, csv.Error):
            raise InputError(
                f"{self.path} is no longer as it was written: comma-separated UTF-8 with the columns "
                f"{','.join(Row._fields)}. Save it in that form."
            ) from None

    def cut_back(self, step: int, offline_updates: int, evaluation_due: bool, expected: int = 0) -> None:
        """Drop the rows that a run will write again as it carries on from there."""
        kept = [
            row
            for row in self.rows()
            if is_past(row.step(offline_updates), step, evaluation_due and row.metric.startswith("eval/"))
        ]
        copies = [name for name in (METRICS, "tensorboard", "wandb") if self.path.with_name(name).exists()]
        if len(kept) < expected and copies:
            raise InputError(
                f"{self.path} has {len(kept):,} of the {expected:,} rows that the run had logged. Copy it again or, to "
                f"carry on without that history, move away {listing(copies, 'and')}."
            )
        write_atomically(self.path, _encoded([Row._fields, *kept]))
        self.count = len(kept)

    def append(self, rows: list[Row]) -> None:
        with writing(self.path), self.path.open("ab") as file:
            file.write(_encoded(rows))
        self.count += len(rows)

    def sync(self) -> None:
        if self.path.exists():
            with writing(self.path), self.path.open("ab") as file:
                os.fsync(file.fileno())


def _encoded(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
