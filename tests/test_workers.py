"""Host envs in worker processes."""

import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import probes
import psutil
import pytest
from cases import Case, forced_placement, weights

import paceline
from paceline.envs import sources
from paceline.envs.banks import Origin
from paceline.envs.workers import Workers, fastest_count

FAULTY = """
import os, signal
import gymnasium

if "Mine-v0" not in gymnasium.registry:
    gymnasium.register("Mine-v0", "gymnasium.envs.classic_control:CartPoleEnv")

class Jammed(Exception):
    def __init__(self, shelf, side):
        super().__init__(f"shelf {shelf} is jammed on the {side}")

class Faulty(gymnasium.Wrapper):
    def __init__(self, fault):
        super().__init__(gymnasium.make("Mine-v0"))
        self.fault, self.steps = fault, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 30:
            open(f"stepped-in-{os.getpid()}", "w").close()
            print("noise on standard output")
            {"raises": lambda: {}["shelf"], "jams": self.jam, "dies": self.die, "none": int}[self.fault]()
        return super().step(action)

    def jam(self):
        raise Jammed(3, "left")

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)
"""


def children():
    return {child.pid for child in psutil.Process().children() if "paceline.envs.worker" in child.cmdline()}


def stepping_processes():
    return [int(path.name.rpartition("-")[2]) for path in Path().glob("stepped-in-*")]


@pytest.mark.parametrize("vmapped", [True, False], ids=["one-bank", "a-bank-for-each-seed"])
def test_workers_change_no_bit(vmapped):
    case = Case("dqn", "host", "discrete")
    with forced_placement(vmapped):
        here, there = (case.train(seeds=[1, 3, 7], eval_episodes=5, env_workers=count) for count in (0, 2))
    np.testing.assert_array_equal(weights(here, 7), weights(there, 7))
    assert here.metrics.equals(there.metrics)
    assert not children()


@pytest.mark.parametrize(
    ("fault", "workers", "error", "message"),
    [
        ("raises", 0, KeyError, "shelf"),
        ("raises", 2, KeyError, r"(?s)shelf.*faulty.py.*in step"),
        ("jams", 2, RuntimeError, "Jammed: shelf 3 is jammed on the left"),
        ("dies", 2, RuntimeError, "worker process for faulty.py:Faulty was killed by signal 9"),
    ],
)
def test_fault_ends_the_run_with_its_error_and_no_process_left(fault, workers, error, message):
    Path("faulty.py").write_text(FAULTY)
    request = Case("ppo", "host", "discrete").request(env={"name": "faulty.py:Faulty", "fault": fault})
    with pytest.raises(error, match=message):
        paceline.train(**request, env_workers=workers, out="run")
    assert paceline.Run.open(Path("run")).summary["status"] == "failed"
    assert (os.getpid() in stepping_processes()) == (workers == 0) and not children()


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)], ids=["ctrl-c", "kill"])
def test_workers_end_with_the_training_process(sent, status):
    Path("faulty.py").write_text(FAULTY)
    words = ["train", "a2c", "faulty.py:Faulty", "env.fault=none", "env_workers=2", "steps=1e9", "eval_every=0"]
    with subprocess.Popen([sys.executable, "-m", "paceline", *words], start_new_session=True) as process:
        while len(stepping_processes()) < 2 and process.poll() is None:
            time.sleep(0.1)
        workers = [psutil.Process(pid) for pid in stepping_processes()]
        os.killpg(process.pid, sent)
    assert (process.returncode, len(workers)) == (status, 2)
    # An orphan stays a zombie until something reaps it.
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(workers, timeout=3)[1])


def test_change_to_a_mujoco_env_reaches_the_workers():
    original = gymnasium.make("Hopper-v5")
    original.unwrapped.model.opt.gravity[2] = -1
    env, actions = sources.resolve(original, {}), np.zeros((1, 3), np.float32)
    workers = Workers(env, 1)
    bank = workers.bank(1, 1)
    bank.reset([0], [Origin(0)])
    original.reset(seed=0)
    np.testing.assert_allclose(bank.step([0], actions).next_obs[0][0], original.step(actions[0])[0], rtol=1e-6)
    workers.close()


@pytest.mark.parametrize(
    ("step_seconds", "copies", "steps", "expected"),
    [(5e-6, 8, 10**6, 0), (1e-3, 8, 10**6, 4), (1e-3, 3, 10**6, 3), (1e-3, 1, 10**6, 0), (1e-3, 8, 10, 0)],
    ids=["quick-env", "slow-env", "few-copies", "one-copy", "short-run"],
)
def test_workers_are_used_where_they_pay(step_seconds, copies, steps, expected):
    env = dataclasses.replace(sources.resolve("gym:CartPole-v1", {}), step_seconds=step_seconds)
    assert fastest_count(env, copies, 1, steps, cores=4) == expected


class Slow(probes.Host):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)


def test_slow_env_gets_workers_unless_it_cannot_travel(monkeypatch):
    monkeypatch.setattr("paceline.training.host_driver.cores", lambda: 2)
    case, lock = Case("ppo", "host", "discrete"), threading.Lock()

    def travels():
        return Slow(probes.Coin(), "discrete")

    def stays():
        with lock:
            return travels()

    for env, count in ((travels, 2), (stays, 0)):
        with case.started(env=env, steps=10_000):
            assert len(children()) == count
    with pytest.raises(paceline.InputError, match="env_workers=0"):
        case.train(env=stays, env_workers=2)


def test_workers_are_refused_for_a_compiled_env():
    with pytest.raises(paceline.InputError, match="env_workers does nothing"):
        paceline.show("ppo", "gymnax:CartPole-v1", env_workers=2)
