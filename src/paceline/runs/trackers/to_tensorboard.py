"""TensorBoard: a folder of events for each seed, written anew whenever the run starts or resumes."""

import struct
import textwrap
import time
from collections.abc import Iterable
from pathlib import Path

from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from paceline.runs import video
from paceline.runs.trackers import Point
from paceline.settings.experiment import Experiment
from paceline.settings.text import to_yaml


class Tracker:
    """Not through SummaryWriter, which blocks for ever once its thread has died, as on a full disk."""

    def __init__(self, run: Path, run_id: str, experiment: Experiment) -> None:
        # Indented, so that TensorBoard shows it as text and not as Markdown.
        settings = summary.text("settings", textwrap.indent(to_yaml(experiment.config()), "    "))
        self._writers = {}
        for seed in experiment.settings.seed_list:
            folder = run.resolve() / "tensorboard" / f"seed-{seed}"
            folder.mkdir(parents=True, exist_ok=True)
            for outdated in folder.glob("events.out.tfevents.*.paceline"):
                outdated.unlink()
            self._writers[seed] = EventsWriter(str(folder / "events"), ".paceline")
            self._writers[seed].write_event(Event(wall_time=time.time(), summary=settings))

    def log(self, points: list[Point]) -> None:
        for seed, step, values, film in points:
            shown = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
            if film is not None:
                gif = video.preview(film)
                width, height = struct.unpack_from("<HH", gif, 6)
                image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif)
                shown.append(Summary.Value(tag="eval/video", image=image))
            self._writers[seed].write_event(Event(wall_time=time.time(), step=step, summary=Summary(value=shown)))
        for seed in {point.seed for point in points}:
            self._writers[seed].flush()

    def close(self, failed: Iterable[int]) -> None:
        for writer in self._writers.values():
            writer.close()
