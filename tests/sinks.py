"""What the trackers have recorded, as {seed: [(step, metric, value), ...]}."""

import json
import struct
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

_BLOCK, _HEADER = 2**15, 7


def in_csv(run):
    rows = run.metrics.assign(value=lambda rows: np.float32(rows.value))
    return {seed: sorted(zip(it.env_steps, it.metric, it.value, strict=True)) for seed, it in rows.groupby("seed")}


def tensorboard_events(run, seed):
    return EventAccumulator(
        str(run.path / f"tensorboard/seed-{seed}"), {"images": 0}, purge_orphaned_data=False
    ).Reload()


def in_tensorboard(run):
    def series(events):
        tags = set(events.Tags()["scalars"]) - {"updates", "env_steps"}
        return sorted((each.step, tag, np.float32(each.value)) for tag in tags for each in events.Scalars(tag))

    return {each["seed"]: series(tensorboard_events(run, each["seed"])) for each in run.summary["seeds"]}


def wandb_records(run, seed):
    """An offline recording is a LevelDB log, for which the client has no reader."""
    for path in sorted(Path(run.path).glob(f"wandb/offline-run-*/run-{run.summary['id']}-{seed}.wandb")):
        data, at, pieces = path.read_bytes(), _HEADER, b""
        while at + _HEADER <= len(data):
            _, size, kind = struct.unpack_from("<IHB", data, at)
            pieces, at = pieces + data[at + _HEADER : at + _HEADER + size], at + _HEADER + size
            if kind in (1, 4):
                yield Record.FromString(pieces)
                pieces = b""
            at += -at % _BLOCK if -at % _BLOCK < _HEADER else 0


def wandb_history(run, seed):
    rows = (record.history for record in wandb_records(run, seed) if record.HasField("history"))
    return [{it.key or ".".join(it.nested_key): json.loads(it.value_json) for it in row.item} for row in rows]


def in_wandb(run):
    def series(history):
        metrics = ((row["_step"], key, row[key]) for row in history for key in row if "/" in key and "video" not in key)
        return sorted((step, key, np.float32(value)) for step, key, value in metrics)

    return {each["seed"]: series(wandb_history(run, each["seed"])) for each in run.summary["seeds"]}
