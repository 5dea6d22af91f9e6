"""A Slurm job's signal handling and batch script, against submitit and fake Slurm commands."""

import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import submitit
from submitit.core import utils

import paceline
from paceline.launch import on_slurm
from paceline.launch.launchers import Slurm
from paceline.runs.files import Stopped
from paceline.runs.signals import noticing_signals

TERM, USR2 = signal.SIGTERM, signal.SIGUSR2
RUNNING, CANCELLED = "RUNNING None N/A", "COMPLETING None N/A"
PREEMPTED, TIMED_OUT = "COMPLETING None 2027-01-01T00:00:00", "COMPLETING TimeLimit N/A"


@pytest.fixture(autouse=True)
def fake_slurm(monkeypatch):
    """scontrol logs its arguments, and squeue prints $JOB_STATE."""
    scripts = {"scontrol": 'echo "$@" >> scontrol.log', "squeue": 'echo "$JOB_STATE"', "sbatch": "exit 1", "srun": ""}
    Path("bin").mkdir()
    for name, script in scripts.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    for name, value in {"SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": "7", "SLURM_PROCID": "0"}.items():
        monkeypatch.setenv(name, value)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGCONT, TERM, USR2)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


class SignalledJob:
    """Receives `signal_numbers` as it trains, or before that if not `is_training`, and then saves as a run does."""

    def __init__(self, signal_numbers, is_training):
        self.signal_numbers, self.is_training = signal_numbers, is_training

    def train(self):
        if not self.is_training:
            try:
                signal.raise_signal(self.signal_numbers[0])
            finally:
                signal.raise_signal(self.signal_numbers[-1])
                Path("saved").touch()
        with noticing_signals() as received:
            for number in self.signal_numbers:
                signal.raise_signal(number)
            Path("saved").touch()
        raise Stopped(SimpleNamespace(path="run"), received[0])


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize(
    ("signal_numbers", "job_state", "expects_requeue"),
    [
        ([TERM, USR2], RUNNING, True),
        ([USR2, TERM], PREEMPTED, True),
        ([TERM], RUNNING, True),
        ([TERM, TERM, USR2], PREEMPTED, True),
        ([USR2], RUNNING, True),
        ([USR2, TERM], TIMED_OUT, True),
        ([TERM], CANCELLED, False),
        ([USR2, TERM], CANCELLED, False),
        ([signal.SIGINT], RUNNING, False),
    ],
)
def test_job_saves_and_requeues_unless_cancelled(signal_numbers, job_state, expects_requeue, is_training, monkeypatch):
    if signal_numbers == [signal.SIGINT] and not is_training:
        signal_numbers = [signal.SIGINT, TERM]
    monkeypatch.setenv("JOB_STATE", job_state)
    submission = utils.DelayedSubmission(on_slurm._Task(), SignalledJob(signal_numbers, is_training))
    submission.set_timeout(60, 3)
    submitit.JobEnvironment()._handle_signals(utils.JobPaths(".", "7"), submission)
    with pytest.raises(SystemExit if expects_requeue else KeyboardInterrupt):
        submission.result()
    assert Path("saved").exists()
    assert [path.read_text() for path in Path().glob("scontrol.log")] == ["requeue 7\n"] * expects_requeue


def test_second_ctrl_c_interrupts_at_once():
    with noticing_signals():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("name", ["a\ntouch b", "a\rb", "a%jb", "a\\b"])
@pytest.mark.parametrize("is_working_directory", [False, True])
def test_path_that_slurm_would_interpret_is_refused(name, is_working_directory, monkeypatch):
    if is_working_directory:
        Path(name).mkdir()
        monkeypatch.chdir(name)
    with pytest.raises(paceline.InputError, match="cannot write the output directory"):
        paceline.train("ppo", "gym:CartPole-v1", launcher="slurm", **({} if is_working_directory else {"out": name}))
    assert {path.name for path in Path().iterdir()} <= {"bin"}


@pytest.mark.parametrize("key", ["partition", "account", "qos", "constraint"])
@pytest.mark.parametrize("value", ["a\n", "a\ntouch b", "a --wrap=b"])
def test_launcher_setting_with_whitespace_is_refused(key, value):
    with pytest.raises(paceline.InputError, match=f"launcher.{key}"):
        paceline.train("ppo", "gym:CartPole-v1", launcher={"name": "slurm", key: value})


@pytest.mark.parametrize("gpu_count", [0, 1])
def test_batch_script_keeps_path_literal_and_hides_gpus_from_cpu_job(gpu_count, monkeypatch):
    path = Path("it's $(touch b); `touch b` #50%").absolute()
    on_slurm.validate_output_directory(path)
    executor = on_slurm._executor(SimpleNamespace(path=path), Slurm(), 1, gpu_count)
    Path("bin/srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@" "$JAX_PLATFORMS"\n')
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    script = executor._make_submission_file_text(executor._submitit_command_str, "uid")
    lines = subprocess.check_output(["bash", "-c", script], text=True).splitlines()
    assert lines[-2:] == [str(path / "slurm"), "" if gpu_count else "cpu"]
    assert not Path("b").exists()
