"""Refuses a run that would not fit in memory, and says which setting to lower."""

from paceline.training.feed import Feed
from paceline.training.loop import RunState
from paceline.training.placement import Placement, size_in_bytes


def check_fits(placement: Placement, shapes: RunState, feed: Feed | None, scratch: int) -> None:
    """`shapes` are those of one group's state, and `scratch` is the bytes that all the programs need beside that."""
    state, ring = (len(placement.groups) * size_in_bytes(x) for x in (shapes, shapes.ring))
    data = 0 if feed is None else feed.device_bytes
    if data > state + scratch:
        advice = f"The dataset takes {data / 1e9:,.1f} GB of that: set stream_data=true."
    elif shapes.ring is None and feed is None:
        advice = "Lower rollout_length, envs, seeds or hidden."
    elif 2 * ring > state + scratch:
        advice = f"Replay takes {ring / 1e9:,.1f} GB of that: lower buffer_size or seeds."
    else:
        advice = "Lower batch_size, envs, seeds or hidden."
    placement.check_fits((state + scratch) // len(placement.devices) + data, advice)
