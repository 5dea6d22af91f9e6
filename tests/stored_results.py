"""The results of a stored run as named arrays, which make_stored_runs.py records and test_stored_runs.py compares.

Every function expects the working directory to be a copy of the run's `format-N` directory.
"""

import runpy
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

import paceline

SEQUENCE_LENGTH, BATCH_SIZE = 6, 64


def get_user_code(run, *roles):
    """The arguments that name the user's files for `roles`, such as `env="envs.py:Host"`."""
    names = {role: run.summary[role] for role in roles}
    return {role: name for role, name in names.items() if ".py:" in name}


def get_seeds(run):
    return [seed_summary["seed"] for seed_summary in run.summary["seeds"]]


def generate_inputs(run):
    """A sequence of batched arguments for `Policy.act`, from a wider range than training visits."""
    uniform = np.random.default_rng(0).random((SEQUENCE_LENGTH, BATCH_SIZE, 4))
    if "CartPole" in run.summary["env"]:
        return [{"observation": (batch - 0.5) * [4, 4, 0.4, 4]} for batch in uniform]
    envs, observations = runpy.run_path("envs.py"), run.summary["settings"].get("env.observations", "vector")

    def generate_input(row):
        position, time = 3 * row[:3] - 1, int(8 * row[3])
        arguments = {"observation": envs["compute_observation"](np, observations, position, time)}
        return arguments | ({"action_mask": envs["compute_mask"](np, position)} if observations == "info-mask" else {})

    return [jax.tree.map(lambda *rows: np.stack(rows), *map(generate_input, batch)) for batch in uniform]


def compute_actions(run):
    """Each seed's greedy and sampled actions over the sequence of `generate_inputs`."""
    results, inputs = {}, generate_inputs(run)
    for seed in get_seeds(run):
        policy = paceline.load(run, seed=seed, **get_user_code(run, "algorithm"))
        for mode in ("greedy", "sampled"):
            policy.reset()
            actions = [policy.act(**arguments, greedy=mode == "greedy") for arguments in inputs]
            results[f"actions/seed-{seed}/{mode}"] = np.stack(actions)
    return results


def compute_returns(run):
    """The episode returns of each seed's best policy."""
    evaluation = paceline.evaluate(run, which="best", progress=False, **get_user_code(run, "algorithm", "env"))
    return {f"returns/seed-{result['seed']}": np.array(result["returns"]) for result in evaluation["seeds"]}


def compute_resumed(run):
    """Resume `run` in place, with half as many steps again if it is finished. Returns its policies and metrics."""
    steps = {"steps": max(run.summary["settings"]["steps"] * 3 // 2, 40)} if run.summary["status"] == "finished" else {}
    resumed = paceline.resume(run, progress=False, **steps, **get_user_code(run, "algorithm", "env"))
    assert resumed.summary["status"] == "finished"
    results = {}
    for seed in get_seeds(run):
        arrays = safetensors.numpy.load_file(Path(resumed.path, f"seed-{seed}", "policy.safetensors"))
        results |= {f"resumed/seed-{seed}/policy/{name}": array for name, array in arrays.items()}
    for (seed, metric), rows in resumed.metrics.groupby(["seed", "metric"]):
        results[f"resumed/seed-{seed}/steps/{metric}"] = rows[["env_steps", "updates"]].to_numpy()
        results[f"resumed/seed-{seed}/metrics/{metric}"] = rows.value.to_numpy()
    return results
