"""The files in a run's checkpoint folder.

A checkpoint is one state file, which lists the segment files of its replay ring. Those that have not changed are shared
with the checkpoint before. No file is ever written twice, and the state file comes last, so the newest state file is
always a whole checkpoint. Every name ends in the file's CRC-32. The latest two checkpoints are kept.
"""

import contextlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paceline.errors import InputError, SaveError
from paceline.runs import tensors
from paceline.runs.durable import write_atomically, writing
from paceline.runs.files import CHECKPOINT
from paceline.training.driver import Arrays
from paceline.training.snapshots import Segment

_WRITERS = 8
_OURS = re.compile(r"\.?(state|ring)-(\d+)-[\w-]+\.safetensors(\.partial)?")


class Moment(NamedTuple):
    """Runs can only train together from the same one."""

    iteration: int
    evaluation_due: bool

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Moment":
        return cls(record["progress"]["iteration"], record["progress"]["evaluation_due"])


class Checkpoint(NamedTuple):
    name: str
    arrays: Arrays
    record: dict[str, Any]

    @property
    def moment(self) -> Moment:
        return Moment.of(self.record)

    @property
    def segments(self) -> dict[Segment, str]:
        return {Segment(*segment): name for *segment, name in self.record["segments"]}


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / CHECKPOINT

    def newest(self) -> Checkpoint | None:
        states = self._states()
        return Checkpoint(states[-1], *self._read(states[-1])) if states else None

    def moment(self) -> Moment | None:
        """Of the newest, from its header alone."""
        if not (states := self._states()):
            return None
        try:
            return Moment.of(tensors.read_record(self.folder / states[-1]))
        except tensors.UNREADABLE:
            raise self._unusable(states[-1]) from None

    def ring(self, checkpoint: Checkpoint) -> Iterator[tuple[Segment, np.ndarray]]:
        for segment, name in checkpoint.segments.items():
            yield segment, self._read(name)[0]["rows"]

    def save(
        self,
        previous: Checkpoint | None,
        arrays: Arrays,
        record: Mapping[str, Any],
        changed: Iterable[Segment],
        take: Callable[[Segment], np.ndarray],
        reuse_segments: bool = True,
    ) -> Checkpoint:
        before = self._names()
        number = 1 + max(map(_number, before), default=0)

        def write_segment(index: int, segment: Segment) -> tuple[Segment, str]:
            return segment, self._write(f"ring-{number:06d}-{index}", {"rows": take(segment)}, {})

        try:
            with ThreadPoolExecutor(_WRITERS) as pool:
                jobs = [pool.submit(write_segment, *each) for each in enumerate(changed)]
            segments = (previous.segments if previous and reuse_segments else {}) | dict(job.result() for job in jobs)
            record = {**record, "segments": [[*segment, name] for segment, name in segments.items()]}
            saved = Checkpoint(self._write(f"state-{number:06d}", arrays, record), arrays, record)
        except SaveError:
            with contextlib.suppress(OSError):
                self._remove(self._names() - before)
            raise
        kept = {name for each in (previous, saved) if each for name in (each.name, *each.segments.values())}
        self._remove(before - kept)
        return saved

    def _write(self, stem: str, arrays: Arrays, record: Mapping[str, Any]) -> str:
        content = tensors.encode(arrays, record)
        name = f"{stem}-{zlib.crc32(content):08x}.safetensors"
        write_atomically(self.folder / name, content)
        return name

    def _read(self, name: str) -> tuple[Arrays, dict[str, Any]]:
        path = self.folder / name
        with contextlib.suppress(*tensors.UNREADABLE):
            content = tensors.read(path)
            if path.stem.endswith(f"-{zlib.crc32(path.read_bytes()):08x}"):
                return content
        raise self._unusable(name)

    def _unusable(self, name: str) -> InputError:
        # Segments are numbered for the checkpoint that wrote them, so any earlier one has no use for this file.
        *earlier, newest = self._states()
        way_out = "start a new run with init_from" if name != newest else "train anew"
        if earlier and _number(earlier[-1]) < _number(name):
            way_out = f"delete {self.folder / newest} to carry on from the checkpoint before it"
        path = self.folder / name
        return InputError(f"{path} is {'damaged' if path.exists() else 'missing'}. Copy it again, or {way_out}.")

    def _remove(self, names: Iterable[str]) -> None:
        # State files first, so that none outlives a segment that it lists.
        for name in sorted(names, reverse=True):
            with writing(self.folder / name):
                (self.folder / name).unlink(missing_ok=True)

    def _states(self) -> list[str]:
        return sorted((name for name in self._names() if name.startswith("state-")), key=_number)

    def _names(self) -> set[str]:
        return {path.name for path in self.folder.glob("*") if _OURS.fullmatch(path.name)}


def _number(name: str) -> int:
    return int(name.split("-")[1])
