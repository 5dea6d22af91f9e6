"""A seed that meets NaN or infinity says whether an observation, a reward or the learner was first."""

import dataclasses

import jax
import numpy as np
import probes
import pytest
from cases import Case, forced_placement

import paceline
from paceline.envs.observations import Observations, Part
from paceline.errors import RunError
from paceline.experience.transition import Transition
from paceline.training.non_finite import NO_EVENT, NonFinite, decode_event, record_first_event

SPACE = Observations((Part((3,), hidden=(2,)),))


@pytest.mark.parametrize("iteration", [5, 2**30 + 5])
@pytest.mark.parametrize(
    ("elements", "source", "time"),
    [
        ({"obs": (0, 1, 0)}, "observation", 0),
        ({"next_obs": (1, 0, 1), "reward": (1, 0)}, "observation", 2),
        ({"next_obs": (2, 0, 1), "reward": (1, 1)}, "reward", 2),
        ({"obs": (1, 0, 0), "action": (1, 0, 0)}, "observation", 1),
        ({"action": (1, 0, 0), "reward": (1, 0)}, "learner", None),
        ({"loss": ..., "reward": (3, 0)}, "reward", 4),
        ({"loss": ...}, "learner", None),
        ({"obs": (0, 0, 2), "next_obs": (3, 1, 0)}, None, None),
    ],
)
def test_first_event_is_recorded_with_its_step(elements, source, time, iteration):
    """Four steps of two envs. The last case has only a hidden element and a terminal observation."""
    shapes = {"obs": (4, 2, 3), "next_obs": (4, 2, 3), "action": (4, 2, 1), "reward": (4, 2), "loss": (5,)}
    arrays = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    for name, index in elements.items():
        arrays[name][index] = np.inf if name == "next_obs" else np.nan
    terminated = np.arange(8).reshape(4, 2) == 7
    steps = Transition(
        (arrays["obs"],), arrays["action"], arrays["reward"], (arrays["next_obs"],), terminated, terminated
    )
    record = jax.jit(record_first_event, static_argnums=1)
    code = record(NO_EVENT, SPACE, steps, {"loss": arrays["loss"]}, np.uint32(iteration))
    assert record(code, SPACE, steps, {"loss": arrays["loss"]}, np.uint32(iteration + 1)) == code
    assert (code == NO_EVENT) == (source is None)
    expected = NonFinite(source or "learner", None if time is None else 100 + 2 * (4 * iteration + time))
    assert decode_event(int(code), 2, 8 * (iteration + 50), 100) == expected


@dataclasses.dataclass
class FaultAtStep(probes.Probe):
    """The observation or the reward of the episodes' step `fault_step` is NaN. They last 300 steps."""

    source: str
    fault_step: int
    limit = 300

    def observe(self, xp, start, time):
        return xp.stack([start, xp.where((self.source == "observation") & (time == self.fault_step), xp.nan, 0.0)])

    def reward(self, xp, start, time, action):
        return xp.where((self.source == "reward") & (time == self.fault_step), xp.nan, 1.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "source", "lr"),
    [("dqn", "compiled", "observation", 1e-3), ("ppo", "host", "reward", 1e-3), ("dqn", "host", "learner", 1e30)],
)
def test_summary_run_and_message_name_the_first_source(name, kind, source, lr, capsys):
    """The learner diverges before the env's NaN, and both lie between the same two logs."""
    probe = FaultAtStep(source.replace("learner", "reward"), 150)
    with forced_placement(vmapped=True):
        run = paceline.train(**Case(name, kind, "discrete").request(probe, seeds=[1, 3], lr=lr))
    expected = {"source": source, "step": None if source == "learner" else 300, "phase": "training"}
    assert paceline.Run.open(run.path).non_finite == {1: expected, 3: expected}
    assert f"Seed 3 failed. The {source} was NaN or infinite" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["compiled", "host"])
def test_observation_that_only_an_evaluation_meets_fails_the_seed(kind):
    """Training ends at the episodes' step 200, and the greedy action of a NaN observation is valid."""
    request = Case("dqn", kind, "discrete").request(FaultAtStep("observation", 250))
    run = paceline.train(**request)
    expected = {"source": "observation", "step": 400, "phase": "evaluation", "episode": 0, "episode_step": 250}
    assert (run.summary["status"], run.non_finite) == ("failed", {0: expected})
    with pytest.raises(RunError, match="observation was NaN or infinite at step 250 of episode 0"):
        paceline.evaluate(run, algorithm=request["algorithm"], env=request["env"])
