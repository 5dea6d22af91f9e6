"""device=cpu, in a new process that has a fake accelerator backend."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import os
import gymnasium, jax
from jax.extend import backend

attempts = []

def initialise_accelerator():
    attempts.append(True)
    raise RuntimeError("no such accelerator")

backend.register_backend_factory("accelerator", initialise_accelerator)
import paceline

def make_env():
    with open("platforms.log", "a") as log:
        print(os.getpid(), jax.config.jax_platforms, file=log)
    return gymnasium.make("CartPole-v1")

settings = {"steps": 8, "envs": 1, "hidden": [4], "eval_episodes": 1, "eval_every": 0, "progress": False}
run = paceline.train("a2c", make_env, device="cpu", env_workers=1, **settings)
paceline.evaluate(run, env=make_env, device="cpu", episodes=1, progress=False)
assert not attempts
process_ids, platforms = zip(*map(str.split, open("platforms.log")))
assert len(set(process_ids)) == 2 and set(platforms) == {"cpu"}

array = jax.numpy.ones(2)
paceline.show("a2c", make_env, device="auto")
assert (array + jax.numpy.ones(2)).tolist() == [2, 2]
assert attempts
"""


@pytest.mark.slow
def test_cpu_run_initialises_no_accelerator_and_a_later_run_can():
    variables = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
