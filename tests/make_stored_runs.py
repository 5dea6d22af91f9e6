"""Adds the runs and results that tests/stored/format-N lacks, with whichever paceline is importable.

    python tests/make_stored_runs.py

Nothing that exists is replaced. A new format's directory starts with a copy of `envs.py` and of the examples.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import conftest  # noqa: F401  Sets the XLA flags that compile quickly.
import numpy as np
import stored_results
from cases import stopped_at

import paceline
from paceline.runs.files import FORMAT

DIRECTORY = Path(__file__).resolve().with_name("stored") / f"format-{FORMAT}"

SMALL = {"hidden": [4], "eval_episodes": 3}
COMMON = SMALL | {"steps": 160, "envs": 2, "lr": 0.01, "log_every": 40, "eval_every": 80}
ROLLOUT = COMMON | {"rollout_length": 10, "epochs": 2, "minibatches": 2}
A2C = COMMON | {"rollout_length": 5, "lr": 0.003}
REPLAY = COMMON | {"batch_size": 8, "buffer_size": 60, "warmup_steps": 20, "updates_per_step": 0.5}
Q_LEARNING = REPLAY | {"target_every": 7}
OFFLINE = REPLAY | {"offline_updates": 40, "steps": 40, "warmup_steps": 0, "log_every": 20, "eval_every": 40}
FLOW = OFFLINE | {"flow_steps": 2}
CLONING = SMALL | {"offline_updates": 60, "batch_size": 8, "lr": 0.01, "log_every": 20, "eval_every": 40}
NORMALIZED_OBS = {"normalize_obs": True}
NORMALIZED = NORMALIZED_OBS | {"normalize_reward": True}
TWO_SEEDS = {"seeds": [3, 1]}

GRU, LSTM = ({"memory": {"name": name, "width": 4}} for name in ("gru", "lstm"))
TRANSFORMER = {"width": 4, "layers": 1, "heads": 2, "head_size": 2, "mlp_width": 4}
GTRXL = {"memory": {"name": "gtrxl", "window": 3, **TRANSFORMER}}
AGALITE = {"memory": {"name": "agalite", "expansion": 2, **TRANSFORMER}}

CONTINUOUS, MULTI_DISCRETE, WIDE = ({"env.actions": name} for name in ("continuous", "multi-discrete", "wide"))
IMAGE, DICT, INFO_MASK = ({"env.observations": name} for name in ("image", "dict", "info-mask"))
CONTINUOUS_H5, CONTINUOUS_NPZ = (CONTINUOUS | {"data": f"data/continuous.{suffix}"} for suffix in ("h5", "npz"))
DISCRETE_NPZ, DICT_H5 = {"data": "data/discrete.npz"}, DICT | {"data": "data/dict.h5"}
MULTI_DISCRETE_NPZ = MULTI_DISCRETE | {"data": "data/multi-discrete.npz"}
DATASETS = [CONTINUOUS_H5, CONTINUOUS_NPZ, DISCRETE_NPZ, DICT_H5, MULTI_DISCRETE_NPZ]

RUNS = [
    # Algorithm, env class, name suffix, stop step (offline updates and then env steps; None to finish), settings.
    # Seeds and learning rates are chosen so that the greedy action depends on the observation.
    ("ppo", "Host", "defaults", 1024, SMALL | CONTINUOUS | {"steps": 1536}),
    ("ppo", "Compiled", "wide", 100, ROLLOUT | WIDE),
    ("ppo", "Compiled", "gru", 100, ROLLOUT | GRU | DICT | NORMALIZED | TWO_SEEDS),
    ("ppo", "Host", "agalite", None, ROLLOUT | AGALITE | MULTI_DISCRETE | {"lr": 0.03, "seed": 2}),
    ("a2c", "Compiled", "", None, A2C | CONTINUOUS | NORMALIZED),
    ("a2c", "Compiled", "lstm", 100, A2C | LSTM | MULTI_DISCRETE | {"seed": 2}),
    ("a2c", "Compiled", "agalite", 100, A2C | AGALITE | CONTINUOUS),
    ("a2c", "Host", "gtrxl", 100, A2C | GTRXL | CONTINUOUS | NORMALIZED),
    ("a2c", "Host", "gru", 100, A2C | GRU | INFO_MASK | NORMALIZED | TWO_SEEDS),
    ("pqn", "Compiled", "gtrxl", 100, ROLLOUT | GTRXL | {"lr": 0.1, "seed": 3}),
    ("pqn", "Host", "lstm", None, ROLLOUT | LSTM | NORMALIZED | {"lr": 0.1, "seed": 2}),
    ("pqn", "Host", "", 100, ROLLOUT | DICT),
    ("dqn", "Compiled", "defaults", 400, SMALL | {"steps": 600, "warmup_steps": 100, "seed": 2}),
    ("dqn", "Host", "image", 130, Q_LEARNING | IMAGE | {"frame_stack": 2, "n_step": 3, "lr": 0.002}),
    ("al-dqn", "Compiled", "image", 130, Q_LEARNING | IMAGE | {"seeds": [2, 4], "lr": 0.005, "activation": "tanh"}),
    ("al-dqn", "Host", "", None, Q_LEARNING | DICT | NORMALIZED | {"double": True}),
    (
        "clipped-al-dqn",
        "Compiled",
        "",
        None,
        Q_LEARNING | NORMALIZED | {"n_step": 3, "dueling": True, "lr": 0.03, "seed": 1},
    ),
    ("clipped-al-dqn", "Host", "", 10, Q_LEARNING | INFO_MASK),
    ("soft-q", "Compiled", "", 100, Q_LEARNING | DICT | {"temperature": 0.3}),
    ("soft-q", "Host", "", 100, Q_LEARNING | NORMALIZED | TWO_SEEDS | {"temperature": 0.3}),
    ("examples/munchausen.py:Munchausen", "Compiled", "", 100, Q_LEARNING | {"n_step": 3, "temperature": 0.3}),
    ("sac", "Compiled", "defaults", 120, SMALL | CONTINUOUS | {"steps": 160, "warmup_steps": 40, "buffer_size": 300}),
    ("sac", "Host", "wide", 100, REPLAY | WIDE | NORMALIZED),
    ("td3", "Compiled", "", 102, REPLAY | CONTINUOUS | NORMALIZED | {"frame_stack": 3}),
    ("td3", "Host", "", None, REPLAY | CONTINUOUS | {"n_step": 3}),
    ("gfp", "Compiled", "", 25, FLOW | CONTINUOUS_H5 | {"eta_temperature": 0.5}),
    ("gfp", "Host", "", 60, FLOW | CONTINUOUS_NPZ | NORMALIZED_OBS | {"eta_temperature": 0.5}),
    ("fql", "Compiled", "", 60, FLOW | CONTINUOUS_NPZ | {"balanced_sampling": True}),
    ("fql", "Host", "", None, FLOW | CONTINUOUS_H5 | {"steps": 0}),
    ("ifql", "Compiled", "", None, FLOW | CONTINUOUS_H5 | {"candidates": 3}),
    ("ifql", "Host", "", 25, FLOW | CONTINUOUS_NPZ | {"candidates": 3}),
    ("iql", "Compiled", "", 60, OFFLINE | CONTINUOUS_H5 | NORMALIZED | {"n_step": 3, "alpha": 1}),
    ("iql", "Host", "", 25, OFFLINE | DISCRETE_NPZ | NORMALIZED | {"alpha": 1}),
    ("rebrac", "Compiled", "", 25, OFFLINE | CONTINUOUS_NPZ | TWO_SEEDS),
    ("rebrac", "Host", "", 60, OFFLINE | CONTINUOUS_H5 | {"frame_stack": 2}),
    ("td3-bc", "Compiled", "", None, OFFLINE | CONTINUOUS_H5 | {"steps": 0}),
    ("td3-bc", "Host", "", 25, OFFLINE | CONTINUOUS_NPZ | {"validation_episodes": 2}),
    ("rlpd", "Compiled", "", 100, REPLAY | CONTINUOUS_NPZ | {"critics": 3}),
    ("rlpd", "Host", "", None, REPLAY | CONTINUOUS_H5 | NORMALIZED | {"steps": 80}),
    ("bc", "Compiled", "", 45, CLONING | MULTI_DISCRETE_NPZ | NORMALIZED_OBS),
    ("bc", "Host", "", 45, CLONING | DICT_H5),
    ("iq-learn", "Compiled", "", 25, OFFLINE | DISCRETE_NPZ | {"temperature": 0.3}),
    ("iq-learn", "Host", "", 60, OFFLINE | CONTINUOUS_H5 | NORMALIZED_OBS),
]


def collect_datasets():
    for settings in DATASETS:
        options = {key: value for key, value in settings.items() if key != "data"}
        if not Path(settings["data"]).exists():
            paceline.collect("random", "envs.py:Host", episodes=12, out=settings["data"], progress=False, **options)


def train_runs():
    for algorithm, env_class, suffix, stop_step, settings in RUNS:
        path = Path("-".join(filter(None, [algorithm.rpartition(":")[2], env_class, suffix])).lower())
        if not path.exists():
            with contextlib.nullcontext() if stop_step is None else stopped_at(stop_step):
                paceline.train(algorithm, f"envs.py:{env_class}", out=path, progress=False, **settings)
            (path / ".lock").unlink(missing_ok=True)
            print(f"Trained {path}", flush=True)


def record_results():
    """Each run is resumed in a temporary copy, so the stored files stay as training wrote them."""
    Path("expected").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as copy, contextlib.chdir(shutil.copytree(".", copy, dirs_exist_ok=True)):
        for summary in sorted(Path().glob("*/summary.json")):
            run, path = paceline.Run.open(summary.parent), DIRECTORY / "expected" / f"{summary.parent}.npz"
            if not path.exists():
                results = stored_results.compute_actions(run) | stored_results.compute_returns(run)
                np.savez_compressed(path, **results, **stored_results.compute_resumed(run))
                print(f"Recorded {run.path}", flush=True)


if __name__ == "__main__":
    with contextlib.chdir(DIRECTORY):
        collect_datasets()
        train_runs()
        record_results()
