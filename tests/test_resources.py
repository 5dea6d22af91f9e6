"""Memory and core counts under cgroup limits, and the memory of a host env's instances."""

import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import paceline
from paceline import resources
from paceline.envs import sources
from paceline.errors import TooLarge
from paceline.training import env_memory

V2_MOUNT = "30 20 0:26 / {root}/v2 rw shared:4 - cgroup2 cgroup2 rw"
V1_MOUNTS = (
    "31 20 0:27 /docker/id {root}/memory rw - cgroup cgroup rw,memory\n"
    "32 20 0:28 /docker/id {root}/cpu rw - cgroup cgroup rw,cpu,cpuacct"
)
NESTED_V2 = {
    "proc/cgroup": "0::/job/step",
    "proc/mountinfo": V2_MOUNT,
    "v2/job/step/memory.max": "max",
    "v2/job/step/cpu.max": "max 100000",
    "v2/job/memory.max": "1000",
    "v2/job/memory.current": "700",
    "v2/job/memory.stat": "anon 500\nactive_file 50\ninactive_file 150",
    "v2/job/cpu.max": "250000 100000",
}
CONTAINER_V1 = {
    "proc/cgroup": "4:memory:/docker/id\n2:cpu,cpuacct:/docker/id\n0::/",
    "proc/mountinfo": f"{V1_MOUNTS}\n{V2_MOUNT}",
    "memory/memory.limit_in_bytes": "1000",
    "memory/memory.usage_in_bytes": "700",
    "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200",
    "cpu/cpu.cfs_quota_us": "300000",
    "cpu/cpu.cfs_period_us": "100000",
}
UNLIMITED_V1 = CONTAINER_V1 | {"memory/memory.limit_in_bytes": str(2**63 - 4096), "cpu/cpu.cfs_quota_us": "-1"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [(NESTED_V2, (500, 3)), (CONTAINER_V1, (500, 3)), (UNLIMITED_V1, (9_000, 64)), ({}, (9_000, 64))],
)
def test_cgroup_limits_bound_memory_and_cores(files, expected, monkeypatch, tmp_path):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content.format(root=tmp_path) + "\n")
    monkeypatch.setattr(resources, "_PROC_SELF", tmp_path / "proc")
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 9_000}))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    assert (resources.get_available_memory(), resources.count_usable_cores.__wrapped__()) == expected


class LargeEnv(gymnasium.Wrapper):
    """Each instance holds 40 MB."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.world = np.ones(40_000_000, np.uint8)


@pytest.mark.parametrize(
    ("settings", "instance_count"),
    [
        ({"envs": 20, "seeds": 2, "eval_episodes": 1}, 42),
        ({"envs": 1, "eval_envs": 30, "eval_episodes": 30}, 31),
        ({"envs": 19, "eval_episodes": 1, "env_workers": 19}, 20),
    ],
)
def test_host_envs_that_cannot_fit_are_refused_before_training(settings, instance_count, monkeypatch):
    monkeypatch.setattr(env_memory, "get_available_memory", lambda: 10**9)
    with pytest.raises(TooLarge, match=rf"1\.0 GB is free. It has {instance_count} instances of .* 4\d\.\d\d MB each"):
        paceline.train("a2c", LargeEnv, **{"env_workers": 0} | settings)
    assert not Path("runs").exists()


def test_host_envs_that_fit_are_accepted_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(env_memory, "get_available_memory", lambda: 10**9)
    env = sources.resolve(LargeEnv, {})
    env_memory.check_envs_fit(env, 20, 0, 0, "")
    with pytest.raises(TooLarge):
        env_memory.check_envs_fit(env, 20, 0, 3 * 10**8, "")
