"""Rows are numbered in the order of writing. Each test covers small observations and large ones, stored once."""

import jax
import numpy as np
import pytest

from paceline.envs.actions import Discrete
from paceline.envs.observations import Observations, Part
from paceline.envs.spaces import Spaces
from paceline.experience.replay import Replay
from paceline.experience.transition import Transition

FINAL = 0.5
"""Added to the number of a row that ends an episode, to make its successor."""

pytestmark = pytest.mark.parametrize("width", [1, 100])


def fill(width, capacity, envs, terminated, truncated, stack=1, **options):
    """After each insert: the rows written so far, and a batch that holds every row that can be drawn."""
    spaces = Spaces(Observations((Part((width,)),), stack=stack), Discrete(2))
    replay = Replay(spaces, envs, capacity, 1, 0, 0, **{"updates_per_step": 1.0, **options})
    ring, add, sample = replay.init(), jax.jit(replay.add), jax.jit(replay.sample)
    for iteration, rows in enumerate(np.arange(len(terminated)).reshape(-1, replay.length, envs)):
        successors = np.where(terminated[rows] | truncated[rows], rows + FINAL, rows + envs)
        # Only the newest frame of a stack is true, which is all that the ring may keep.
        obs, next_obs = (np.full((*rows.shape, stack, width), -1, np.float32) for _ in range(2))
        obs[:, :, -1], next_obs[:, :, -1] = rows[..., None], successors[..., None]
        new = Transition((obs,), rows % 2, np.float32(rows + 1), (next_obs,), terminated[rows], truncated[rows])
        ring = add(ring, new, np.uint32(iteration))
        batch = jax.device_get(sample(ring, np.arange(4 * capacity, dtype=np.uint32), np.uint32(iteration)))
        yield rows.max() + 1, batch._replace(obs=batch.obs[0], next_obs=batch.next_obs[0])


def test_sampled_rows_are_the_live_rows(width):
    """Capacity is rounded up to whole inserts: here from 10 to 12."""
    never = np.zeros(60, bool)
    for written, batch in fill(width, 10, 3, never, never):
        assert set(batch.obs[:, -1]) == set(range(max(written - 12, 0), written))
        np.testing.assert_array_equal(batch.next_obs, batch.obs + 3)
        np.testing.assert_array_equal(batch.action, batch.obs[:, 0] % 2)


@pytest.mark.parametrize(("envs", "updates_per_step"), [(1, 1.0), (3, 1.0), (2, 0.1)])
@pytest.mark.parametrize("chance", [0.03, 0.4])
def test_n_step_targets_agree_with_a_plain_loop(width, envs, updates_per_step, chance):
    terminated, truncated = np.random.default_rng(0).random((2, 150)) < chance
    for written, batch in fill(width, 50, envs, terminated, truncated, n_step=3, updates_per_step=updates_per_step):
        expected = []
        for row in batch.obs[:, 0].astype(int):
            total, weight = 0, 1
            for last in range(row, min(row + 3 * envs, written), envs):
                total, weight = total + weight * (last + 1), weight * 0.5
                if ended := terminated[last] or truncated[last]:
                    break
            successor = last + FINAL if ended else last + envs
            expected.append(total + (0 if terminated[last] else weight * successor))
        np.testing.assert_allclose(batch.target(batch.next_obs[:, 0], 0.5), expected)
        assert batch.obs.max() == written - 1


@pytest.mark.parametrize(("envs", "updates_per_step", "n_step"), [(1, 1.0, 1), (3, 1.0, 2), (2, 0.1, 1)])
def test_stacks_hold_the_latest_frames_of_their_own_episode(width, envs, updates_per_step, n_step):
    terminated, truncated = np.random.default_rng(0).random((2, 150)) < 0.04
    ended = terminated | truncated

    def stack(row):
        first = next(each for each in range(row, -envs, -envs) if each < envs or ended[each - envs])
        return [max(row - back * envs, first) for back in (3, 2, 1, 0)]

    options = {"stack": 4, "updates_per_step": updates_per_step, "n_step": n_step}
    for _, batch in fill(width, 50, envs, terminated, truncated, **options):
        for obs, next_obs, steps in zip(batch.obs[..., 0], batch.next_obs[..., 0], batch.steps, strict=True):
            last = int(obs[-1] + (steps - 1) * envs)
            assert obs.tolist() == stack(int(obs[-1]))
            assert next_obs.tolist() == [*stack(last)[1:], last + (FINAL if ended[last] else envs)]
