"""What the contract tests run over: every registered algorithm and the example, or the one given as --algorithm."""

import contextlib
import dataclasses
import functools
import os
import signal
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import probes
import pytest
import safetensors.numpy

import paceline
from paceline.algorithms import ALGORITHMS
from paceline.algorithms.base import OffPolicy
from paceline.algorithms.from_data import FromData
from paceline.algorithms.lookup import find_algorithm
from paceline.algorithms.remembering import find_memory
from paceline.networks.memory import CORES
from paceline.runs.files import Stopped, policy_path
from paceline.settings.layers import Layer
from paceline.settings.resolution import resolve
from paceline.settings.run import RunSettings
from paceline.training.placement import Placement
from paceline.training.trainer import Trainer

EXAMPLES = Path(__file__).parents[1] / "examples"
CHOSEN = os.environ.get("PACELINE_TESTED_ALGORITHM")
_EVERY_NAME = [CHOSEN] if CHOSEN else [*ALGORITHMS, f"{EXAMPLES / 'munchausen.py'}:Munchausen"]
KINDS = ("compiled", "host")
_CHOSEN_CORE = os.environ.get("PACELINE_TESTED_MEMORY")
CORE_NAMES = [_CHOSEN_CORE] if _CHOSEN_CORE else [*CORES, f"{EXAMPLES / 'leaky_memory.py'}:Leaky"]
SMALL_SIZES = {"width": 8, "layers": 2, "heads": 2, "head_size": 3, "mlp_width": 5, "window": 4, "expansion": 2}


def small_memory(name, **changes):
    kind = find_memory(name).value
    return kind(**{key: size for key, size in (SMALL_SIZES | changes).items() if key in kind.model_fields})


def at_random(shapes):
    """Weights with none at zero, as biases that start there would hide mistakes."""
    random = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: random.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)


@functools.cache
def algorithm_class(name):
    return find_algorithm(name).value


DATA_NAMES = [name for name in _EVERY_NAME if issubclass(algorithm_class(name), FromData)]
NAMES = [name for name in _EVERY_NAME if name not in DATA_NAMES]


class Case(NamedTuple):
    name: str
    kind: str
    actions: str

    def __str__(self):
        return "-".join(part.rpartition(":")[2] for part in self)

    @property
    def algorithm(self):
        return algorithm_class(self.name)

    @property
    def off_policy(self):
        return issubclass(self.algorithm, OffPolicy)

    def request(self, probe=None, env=None, **changes):
        """Arguments for a run that is over in an instant. Changes that the algorithm has no use for are dropped."""
        store = {"batch_size": 16, "buffer_size": 200, "warmup_steps": 20, "updates_per_step": 0.5}
        store |= {"rollout_length": 10, "epochs": 2, "minibatches": 2, "target_every": 10}
        settings = {"steps": 400, "envs": 2, "hidden": [8], "eval_every": 0, "log_every": 0, "preset": "published"}
        settings |= store | changes
        kept = {
            key: value
            for key, value in settings.items()
            if key in {"lr", *RunSettings.names(), *self.algorithm.model_fields}
        }
        env = env or probes.build(probe or probes.Coin(), self.kind, self.actions)
        return {"algorithm": self.algorithm, "env": env, **kept}

    def train(self, probe=None, **changes):
        out = changes.get("out") or tempfile.mkdtemp(dir=Path.cwd())
        return paceline.train(**self.request(probe, **changes), out=out, progress=False)

    def load(self, run):
        return paceline.load(run, algorithm=self.name)

    @contextlib.contextmanager
    def started_with(self, request):
        trainer = Trainer(resolve([Layer.of_user("test", request)]).with_data())
        with trainer.started():
            yield trainer

    def trainer(self, probe=None, **changes):
        return Trainer(resolve([Layer.of_user("test", self.request(probe, **changes))]))

    def started(self, probe=None, **changes):
        return self.started_with(self.request(probe, **changes))


def action_kinds(name):
    return [space.kind for space in algorithm_class(name).action_spaces]


CASES = [Case(name, kind, action_kinds(name)[0]) for name in NAMES for kind in KINDS]
"""Every algorithm on both kinds of env."""


def in_turn(first=0, actions=slice(1)):
    """Every algorithm on one kind of env, and the next on the other: for claims in which the two do not interact."""
    pairs = [(name, each) for name in NAMES for each in action_kinds(name)[actions]]
    return [
        Case(name, kind, each)
        for i, (name, each) in enumerate(pairs, first)
        for kind in (KINDS if CHOSEN else [KINDS[i % len(KINDS)]])
    ]


LOOPS = CASES if CHOSEN else [case for case in CASES if case.name in ("ppo", "dqn")]
"""Each store under each driver: for claims about the loop in which the algorithm has no part."""


def forced_placement(vmapped):
    """Vmapped seeds are what an accelerator gets."""
    choose = Placement.choose
    return mock.patch.object(Placement, "choose", lambda *given: dataclasses.replace(choose(*given), vmapped=vmapped))


@contextlib.contextmanager
def stopped_at(step):
    """Training in this block gets a Ctrl-C as it reaches that step."""
    rounds = Trainer.rounds

    def interrupting(trainer, interrupted):
        for reports in rounds(trainer, interrupted):
            if trainer.budget.step(trainer.iteration) >= step:
                signal.raise_signal(signal.SIGINT)
            yield reports

    with (
        mock.patch.object(Trainer, "rounds", interrupting),
        mock.patch("paceline.training.trainer._ROUND_SECONDS", 0),
        pytest.raises(Stopped),
    ):
        yield


def results(folder):
    """The files that an unbroken run and a resumed one have alike, bit for bit."""
    files = [*Path(folder).glob("seed-*/[!.]*"), Path(folder, "metrics.csv")]
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


def arrays(run, seed=0):
    return safetensors.numpy.load_file(policy_path(run.path, seed, "last"))


def weights(run, seed=0):
    """All of a saved policy's numbers."""
    return flat(arrays(run, seed))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def series(run, metric):
    rows = run.metrics
    return rows[rows.metric == metric].value.to_numpy()
