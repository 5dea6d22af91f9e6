"""`buffer_size` rows are live for any episode length, when observations are stored a frame at a time."""

import dataclasses

import jax
import numpy as np
import probes
import pytest
from cases import Case, forced_placement, results, stopped_at

import paceline
from paceline.envs.actions import Discrete
from paceline.envs.observations import Observations, Part
from paceline.envs.spaces import Spaces
from paceline.experience import replay as replay_module
from paceline.experience.frames import Frames
from paceline.experience.mixture import Mixture
from paceline.experience.replay import Replay
from paceline.experience.transition import Transition
from paceline.runs.checkpoints import Checkpoints
from paceline.training.placement import size_in_bytes

SPACES = Spaces(Observations((Part((1,)),), stack=2), Discrete(2))


def make_transition(row_numbers, truncated):
    """A row's newest frame is its number. Its successor's is that plus 0.5 if it is truncated, and plus 2 if not."""
    successors = row_numbers + np.where(truncated, 0.5, 2)
    obs, next_obs = ((np.float32(x)[..., None, None].repeat(2, -2),) for x in (row_numbers, successors))
    return Transition(obs, row_numbers % 2, np.float32(row_numbers), next_obs, np.zeros_like(truncated), truncated)


@pytest.mark.parametrize("first_short_episode", [0, 300])
def test_all_rows_stay_live_with_their_successors_while_the_table_grows(first_short_episode, monkeypatch):
    monkeypatch.setattr(replay_module, "_SMALL_FRAME_TABLE_BYTES", 0)
    replay = Replay(SPACES, 2, 120, 1, 0, 0, 1.0)
    row_numbers = np.arange(600)
    truncated = (row_numbers >= first_short_episode) | (row_numbers % 31 == 0)
    ring, add, sample = replay.init(), jax.jit(replay.add), jax.jit(replay.sample)
    next_check, slot_counts = 0, []
    for iteration, block in enumerate(row_numbers.reshape(-1, 1, 2)):
        if iteration == next_check:
            slot_count, next_check = replay.plan_final_slots([ring.frames], iteration, 300)
            if slot_count != replay.final_slot_count:
                replay = dataclasses.replace(replay, final_slots=slot_count)
                ring = ring._replace(frames=jax.jit(Frames.enlarge_finals, static_argnums=1)(ring.frames, slot_count))
        slot_counts.append(replay.final_slot_count)
        ring = add(ring, make_transition(block, truncated[block]), np.uint32(iteration))
        batch = jax.device_get(sample(ring, np.arange(120, dtype=np.uint32), np.uint32(iteration)))
        sampled = batch.obs[0][:, -1, 0].astype(int)
        assert set(sampled) == set(row_numbers[: block.max() + 1][-120:])
        np.testing.assert_array_equal(batch.next_obs[0][:, -1, 0], sampled + np.where(truncated[sampled], 0.5, 2))
    assert slot_counts[first_short_episode // 2] < 20 < 120 <= slot_counts[-1]


def test_a_million_frames_take_their_raw_size_and_a_tenth():
    spaces = Spaces(Observations((Part((84, 84), "uint8"),), stack=4), Discrete(2))
    assert size_in_bytes(jax.eval_shape(Replay(spaces, 1, 10**6, 32, 0, 0, 0.25).init)) < 1.1 * 10**6 * 84 * 84


def test_dataset_fraction_of_a_mixed_batch_follows_the_live_row_count():
    """Two slots leave two rows live, beside six of the dataset."""
    mixture = Mixture(SPACES, 2, 100, 100, 0, 0, 1.0, final_slots=2, mixing="by size", data_rows=6)
    ring, add = mixture.init(), jax.jit(mixture.add)
    for iteration, block in enumerate(np.arange(1, 41).reshape(-1, 1, 2)):
        ring = add(ring, make_transition(block, block > 0), np.uint32(iteration))
    draw = jax.device_put(((np.arange(100) + 0.5) * 2**32 / 100).astype(np.uint32))
    batch = jax.jit(lambda: mixture.mixed(mixture.read(mixture.blank_data(), draw), ring, draw, np.uint32(19)))()
    assert (batch.reward == 0).sum() == 75


class OneStep(probes.Coin):
    limit = 1

    def terminates(self, start, time):
        return start < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "vmapped"), [("compiled", True), ("host", False)])
def test_run_that_enlarges_the_table_and_resumes_equals_one_with_a_full_table(kind, vmapped, monkeypatch):
    case, settings = Case("dqn", kind, "discrete"), {"frame_stack": 2, "seeds": 2, "n_step": 2}
    with forced_placement(vmapped):
        expected = case.train(OneStep(), **settings)
        monkeypatch.setattr(replay_module, "_SMALL_FRAME_TABLE_BYTES", 0)
        request = case.request(OneStep(), checkpoint_every=0, **settings)
        with stopped_at(40):
            paceline.train(**request, out="run")
        run = paceline.resume("run", algorithm=request["algorithm"], env=request["env"], checkpoint_every=60)
    assert results(run.path) == results(expected.path)
    assert Checkpoints(run.path).newest().record["final_slots"] >= 200
