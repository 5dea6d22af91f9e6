"""Against a real Ray cluster of two nodes, and a real Slurm of one, both started here and on loopback alone."""

import getpass
import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import psutil
import pytest
from cases import EXAMPLES, results

import paceline
from paceline.launch import jobs, on_ray, on_slurm

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("clusters")]

SLUGGISH = """
import contextlib, os, pathlib, time
from host_env import Warehouse

class Sluggish(Warehouse):
    steps = 0

    def step(self, action):
        '''The first process to take ten steps says so, and slows down.'''
        Sluggish.steps += 1
        if Sluggish.steps == 10:
            with contextlib.suppress(FileNotFoundError):
                pathlib.Path("wanted").rename("pid").write_text(str(os.getpid()))
        if pathlib.Path("pid").exists() and pathlib.Path("pid").read_text() == str(os.getpid()):
            time.sleep(0.2)
        return super().step(action)
"""


@pytest.fixture
def request_with_own_files():
    for name in ("munchausen.py", "host_env.py"):
        shutil.copy(EXAMPLES / name, name)
    Path("mine.py").write_text(SLUGGISH)
    sizes = {"steps": 2_000, "envs": 1, "warmup_steps": 50, "hidden": [8], "eval_every": 0, "eval_episodes": 1}
    how = {"env_workers": 0, "checkpoint_every": 0, "log_every": 20, "progress": False}
    return {
        "algorithm": "munchausen.py:Munchausen",
        "env": "mine.py:Sluggish",
        "sweep": {"lr": [0.01, 0.02]},
        **sizes,
        **how,
    }


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def assert_same_as_here(sweep, request):
    assert [run["error"] for run in sweep.summary["runs"]] == [None, None]
    for run, lr in zip(sweep, request["sweep"]["lr"], strict=True):
        assert results(run.path) == results(paceline.train(**request | {"sweep": None}, lr=lr).path)


def test_own_ray_listens_on_loopback_alone_and_reports_nothing():
    with on_ray._connected(None) as ray:
        assert ray.get(ray.remote(lambda: os.environ["RAY_USAGE_STATS_ENABLED"]).remote()) == "0"
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for each in psutil.net_connections() if each.pid in {process.pid for process in processes}]
        addresses = [ipaddress.ip_address(each.laddr.ip) for each in sockets if each.status == psutil.CONN_LISTEN]
    assert addresses and all((getattr(each, "ipv4_mapped", None) or each).is_loopback for each in addresses), addresses
    assert "RAY_USAGE_STATS_ENABLED" not in os.environ


@pytest.fixture
def two_nodes(monkeypatch):
    import ray.cluster_utils

    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    cluster = ray.cluster_utils.Cluster(
        initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False}
    )
    cluster.add_node(num_cpus=1)
    yield cluster
    cluster.shutdown()


def test_ray_retries_a_killed_worker_to_the_same_result(two_nodes, request_with_own_files):
    def kill():
        until(lambda: Path("pid").exists() and Path("pid").read_text())
        time.sleep(15)
        os.kill(int(Path("pid").read_text()), signal.SIGKILL)

    Path("wanted").touch()
    threading.Thread(target=kill, daemon=True).start()
    sweep = paceline.train(
        **request_with_own_files, launcher={"name": "ray", "address": two_nodes.address}, out="study"
    )
    assert (
        not psutil.pid_exists(int(Path("pid").read_text())) and max(run.summary["train_seconds"] for run in sweep) < 100
    )
    assert_same_as_here(sweep, request_with_own_files)


def test_ray_job_without_gpus_cannot_see_them(monkeypatch):
    def make_env():
        import gymnasium

        Path(f"{os.getpid()}.variables").write_text(repr([os.environ.get(name) for name in jobs.CPU_ENVIRONMENT]))
        return gymnasium.make("CartPole-v1")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    settings = {"steps": 8, "envs": 1, "hidden": [4], "eval_every": 0, "eval_episodes": 1, "progress": False}
    paceline.train("a2c", make_env, launcher="ray", out="run", **settings)
    Path(f"{os.getpid()}.variables").unlink()
    assert [path.read_text() for path in Path().glob("*.variables")] == ["['cpu', '']"]


def test_storage_that_a_node_cannot_see_is_refused_before_training(request_with_own_files, monkeypatch):
    monkeypatch.setattr(jobs, "write_atomically", lambda path, content: None)
    with pytest.raises(paceline.InputError, match="Work in a folder that all machines share"):
        paceline.train(**request_with_own_files, launcher="ray", out="study")
    assert not list(Path("study").glob("lr=*"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "munged"))) or getpass.getuser() != "root":
        pytest.skip("needs root, and Debian's slurmctld, slurmd and munge")
    home, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    (home / "key").write_bytes(os.urandom(64))
    (home / "key").chmod(0o400)
    (home / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost={host}(127.0.0.1)
        SlurmctldPort={free_port()}
        SlurmdPort={free_port()}
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        AuthInfo=socket={home}/munge,cred_expire=5
        StateSaveLocation={home}
        SlurmdSpoolDir={home}
        SlurmctldPidFile={home}/controller.pid
        SlurmdPidFile={home}/node.pid
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        MpiDefault=none
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SchedulerParameters=sched_interval=2
        SlurmdParameters=config_overrides
        NodeName={host} NodeAddr=127.0.0.1 CPUs=2
        PartitionName=all Nodes=ALL Default=YES
    """)
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    monkeypatch.setattr(on_slurm, "_LOOK_SECONDS", 1)
    files = (
        f"--{option}={home}/{name}"
        for option, name in [("socket", "munge"), ("key-file", "key"), ("pid-file", "munge.pid"), ("seed-file", "seed")]
    )
    daemons = [subprocess.Popen(["munged", "--foreground", "--force", *files])]
    try:
        until((home / "munge").exists, 30)
        daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
        until(lambda: subprocess.getoutput("sinfo --noheader --format=%t") == "idle", 60)
        yield
    finally:
        subprocess.run(["scancel", "--me"], timeout=60)
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()


def test_slurm_job_saves_at_its_time_limit_and_requeues_itself(slurm, request_with_own_files):
    with pytest.raises(paceline.InputError, match="Slurm refused"):
        paceline.train(**request_with_own_files, launcher={"name": "slurm", "partition": "absent"}, out="refused")
    Path("wanted").touch()
    request = request_with_own_files | {"checkpoint_every": 1_000, "env_workers": 1}
    sweep = paceline.train(**request, launcher={"name": "slurm", "minutes": 1}, out="study")
    logs = "".join(path.read_text() for path in Path("study/slurm").glob("*log.*"))
    assert "this job is timed-out" in logs and "Requeued job" in logs
    assert max(run.summary["train_seconds"] for run in sweep) > 10, "the time before the limit was saved"
    assert_same_as_here(sweep, request)


def test_slurm_job_requeues_after_preemption_signals_and_not_after_scancel(slurm, request_with_own_files):
    def get_job_field(name):
        return subprocess.getoutput(f"squeue --noheader --states=all --Format={name}").strip()

    def wait_for_training():
        until(lambda: Path("pid").exists() and Path("pid").read_text())

    def get_saved_steps():
        return paceline.Run.open(Path("run")).summary["seeds"][0]["env_steps"]

    Path("wanted").touch()
    request = request_with_own_files | {"sweep": None, "checkpoint_every": 1_000, "steps": 1e8}
    paceline.train(**request, launcher={"name": "slurm", "wait": False}, out="run")
    wait_for_training()
    job_id = get_job_field("JobID")
    for name in ("TERM", "USR2"):
        subprocess.run(["scancel", f"--signal={name}", job_id], check=True)
    until(lambda: get_job_field("RestartCnt") == "1")
    assert (preempted_steps := get_saved_steps()) >= 10

    Path("pid").unlink()
    Path("wanted").touch()
    wait_for_training()
    subprocess.run(["scancel", job_id], check=True)
    until(lambda: get_job_field("State") == "CANCELLED")
    assert get_job_field("RestartCnt") == "1" and get_saved_steps() > preempted_steps
    assert paceline.Run.open(Path("run")).summary["status"] == "stopped"
