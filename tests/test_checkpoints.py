"""Carrying on: with a new budget, from damaged files, on a full disk, and as another run."""

import errno
import json
import os
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import probes
import pytest
import safetensors.numpy
from cases import Case, results, series, stopped_at, weights

import paceline
from paceline.runs import tensors
from paceline.runs.checkpoints import Checkpoints
from paceline.training import snapshots

pytestmark = pytest.mark.xdist_group("checkpoints")

SETTINGS = {"steps": 600, "hidden": [8], "batch_size": 8, "buffer_size": 1_000, "warmup_steps": 50, "seeds": 2}
SETTINGS |= {"eval_every": 200, "eval_episodes": 2, "log_every": 100, "epsilon_schedule": "constant"}
SETTINGS |= {"epsilon_start": 0.3, "keep_evaluations": True}


def train(**changes):
    return paceline.train(**{"algorithm": "dqn", "env": "gym:CartPole-v1", "progress": False, **SETTINGS, **changes})


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A finished run, and the same one stopped twice."""
    folder = tmp_path_factory.mktemp("originals")
    train(out=folder / "finished")
    for env_steps in (250, 450):
        with stopped_at(env_steps), pytest.MonkeyPatch.context() as patch:
            patch.setattr(snapshots, "_SEGMENT_BYTES", 10_000)
            train(out=folder / "stopped")
    return folder


@pytest.fixture(autouse=True)
def copies(originals, in_an_empty_folder, monkeypatch):
    monkeypatch.setattr(snapshots, "_SEGMENT_BYTES", 10_000)
    shutil.copytree(originals, ".", dirs_exist_ok=True)


def everything(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("[!.]*") if file.is_file()}


def test_extended_run_is_the_longer_one_where_nothing_is_scheduled():
    extended = paceline.resume("finished", steps=1_000)
    assert results("finished") == results(train(steps=1_000).path)
    assert extended.summary["budgets"] == [{"from": 0, "steps": 600}, {"from": 600, "steps": 1_000}]
    with pytest.raises(paceline.InputError, match="steps: 1000 there, 600 now"):
        train(out="finished")


def test_extension_stretches_the_schedules():
    class Clocked(Case("dqn", "host", "discrete").algorithm):
        def update(self, state, batch, key, clock):
            return state, {"clock/progress": clock.progress}

    run = train(algorithm=Clocked, warmup_steps=0, updates_per_step=1, steps=200, seeds=1)
    with pytest.raises(paceline.InputError, match="Pass it again, as algorithm="):
        paceline.resume(run, steps=400)
    progress = series(paceline.resume(run, steps=400, algorithm=Clocked), "clock/progress")
    assert progress == pytest.approx([49.5 / 199, 149.5 / 199, 249.5 / 399, 349.5 / 399], rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 500}, "already taken 600"),
        ({"lr": 1}, "init_from"),
        ({"steps": 700, "env": "gym:Acrobot-v1"}, "env: "),
        ({"env": "gym:Acrobot-v1"}, "finished with other settings .env: "),
        ({"env.sutton_barto_reward": True, "track": "tensorboard"}, "finished with other settings"),
        ({"max_seconds": -1}, "max_seconds=-1"),
        ({"wandb.project": "a"}, "does nothing with track"),
    ],
)
def test_resume_refuses_what_would_make_another_run(changes, message):
    before = everything("finished")
    with pytest.raises(paceline.InputError, match=message):
        paceline.resume("finished", **changes)
    assert everything("finished") == before


@pytest.mark.parametrize("changes", [{}, {"max_seconds": 5}, {"env": "gym:CartPole-v1"}])
def test_resume_leaves_a_finished_run_as_it_is(changes, capsys):
    before = everything("finished")
    paceline.resume("finished", **changes)
    assert "already finished" in capsys.readouterr().err and everything("finished") == before


def test_what_was_written_after_the_checkpoint_is_dropped():
    before = results("finished"), sorted(Path("finished/evaluations").iterdir())
    paceline.resume("finished", steps=1_400)
    max(Path("finished/checkpoint").glob("state-*")).unlink()  # As if it had been killed before saving.
    assert paceline.resume("finished", steps=600).summary["status"] == "finished"
    assert (results("finished"), sorted(Path("finished/evaluations").iterdir())) == before


def test_metrics_that_have_lost_rows_are_refused():
    metrics = Path("stopped/metrics.csv")
    metrics.write_text("".join(metrics.read_text().splitlines(keepends=True)[:5]))
    with pytest.raises(paceline.InputError, match=r"has 4 of the \d+ rows.*move away metrics\.csv"):
        paceline.resume("stopped")
    metrics.unlink()
    assert paceline.resume("stopped").metrics.env_steps.min() == 500


class Souring(probes.Probe):
    limit = 1_000

    def reward(self, xp, start, time, action):
        return xp.nan if time == 130 else xp.sin(action + start)


def test_seed_fails_alike_however_its_run_was_broken_up(capsys):
    case, settings = Case("dqn", "host", "discrete"), {"probe": Souring(), "log_every": 100}
    unbroken = case.train(**settings)
    with stopped_at(230):
        case.train(out="run", **settings)
    assert results(case.train(out="run", **settings).path) == results(unbroken.path)
    assert [unbroken.summary["seeds"][0][key] for key in ("status", "env_steps")] == ["failed", 200]
    paceline.train(**case.request(init_from="run"))
    assert (
        "Seed 0 of run failed. It starts from its last checkpoint before that, at step 230" in capsys.readouterr().err
    )


def test_edited_config_is_refused():
    config = Path("stopped/config.yaml")
    config.write_text(config.read_text().replace("discount: 0.99", "discount: 0.5"))
    with pytest.raises(paceline.InputError, match=r"discount: 0\.99 there, 0\.5 now"):
        paceline.resume("stopped")


def test_only_the_segments_that_changed_are_written_again():
    numbers = [name.split("-")[1] for name in Checkpoints(Path("stopped")).newest().segments.values()]
    # Rows of 88 bytes make segments of 113, of which the run has reached the third and then the fifth.
    assert numbers == ["000002"] * 2 + ["000003"] * 3


@pytest.mark.parametrize("pattern", ["state-000003-*", "ring-000003-*"])
@pytest.mark.parametrize("harm", ["flip", "cut", "empty"])
def test_damaged_checkpoint_is_named_and_the_one_before_it_works(pattern, harm):
    file, newest = (next(Path("stopped/checkpoint").glob(each)) for each in (pattern, "state-000003-*"))
    whole = file.read_bytes()
    file.write_bytes({"flip": whole[:-1] + bytes([whole[-1] ^ 1]), "cut": whole[:-9], "empty": b""}[harm])
    before = everything("stopped")
    with pytest.raises(paceline.InputError, match=f"{file.name} is damaged.* delete .*{newest.name} to carry on"):
        paceline.resume("stopped")
    assert everything("stopped") == before
    if harm == "flip":
        newest.unlink()
        assert results(paceline.resume("stopped").path) == results("finished")


def test_run_that_has_lost_its_checkpoint_is_not_overwritten():
    shutil.rmtree("stopped/checkpoint")
    before = everything("stopped")
    with pytest.raises(paceline.InputError, match="lost its checkpoint"):
        train(out="stopped")
    assert everything("stopped") == before


@pytest.mark.parametrize("name", ["ring-", "state-", "policy.", "metrics.csv"])
def test_full_disk_is_a_clear_error_and_loses_nothing(name, monkeypatch):
    before, open_file = everything("stopped/checkpoint"), Path.open

    def open_on_a_full_disk(path, mode="r", *arguments, **options):
        file = open_file(path, mode, *arguments, **options)
        if path.name.lstrip(".").startswith(name) and mode in ("wb", "ab"):
            file.close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    with monkeypatch.context() as patch, pytest.raises(paceline.SaveError, match=f"{name}.*No space left on device"):
        patch.setattr(Path, "open", open_on_a_full_disk)
        paceline.resume("stopped")
    assert everything("stopped/checkpoint") == before and not list(Path("stopped").rglob("*.partial"))
    if name == "state-":
        assert results(paceline.resume("stopped").path) == results("finished")


def test_metrics_saved_by_another_program_or_torn_by_a_kill_carry_on():
    metrics = Path("stopped/metrics.csv")
    metrics.write_bytes(
        b"\xef\xbb\xbf" + metrics.read_bytes().replace(b"\n", b"\r\n") + b"0,500,45,train/return,2.5\n1,5"
    )
    assert results(paceline.resume("stopped").path) == results("finished")


@pytest.mark.parametrize("file", ["checkpoint/state-000003-*", "seed-0/policy.safetensors", "summary.json"])
def test_newer_format_is_refused_by_name(file):
    (path,) = Path("stopped").glob(file)
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    else:
        arrays, record = tensors.read(path)
        path.write_bytes(tensors.encode(arrays, record | {"format": 99}))
    with pytest.raises(paceline.InputError, match=f"{'' if path.suffix == '.json' else path.name} has format 99"):
        (paceline.load if "policy" in file else paceline.resume)("stopped")


class Restless(probes.Host):
    """Takes no notice of its seed."""

    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.default_rng()
        return super().reset()


def test_env_that_cannot_be_restored_says_so_and_no_transition_spans_the_gap(capsys):
    case, settings = Case("dqn", "host", "discrete"), {"frame_stack": 2, "n_step": 3, "steps": 60, "out": "run"}
    with stopped_at(34):
        case.train(env=Restless(probes.Counter(), "discrete"), **settings)
    run = paceline.resume("run", env=Restless(probes.Counter(), "discrete"))
    assert "2 env copies did not come back" in capsys.readouterr().err
    assert set(series(run, "train/return")) == {7}
    with case.started(probes.Counter(), **settings) as trainer:
        files, (group,) = Checkpoints(run.path), trainer.groups
        snapshots.put_segments(trainer.driver, [group], [files.ring(files.newest())])
        batch = trainer.driver.loop.experience.sample(group.state.ring, np.arange(60, dtype=np.uint32), np.uint32(29))
    starts = np.concatenate([batch.obs[0], batch.next_obs[0]], 1)[:, :, 0, 0]
    assert (starts == starts[:, :1]).all() and len(np.unique(starts)) == 10


def test_moved_file_is_asked_for_and_an_edit_is_noticed(capsys, monkeypatch):
    Path("mine.py").write_text("import gymnasium\nmake = lambda: gymnasium.make('CartPole-v1')\n")
    with stopped_at(100):
        train(env="mine.py:make", out="run")
    Path("mine.py").write_text(Path("mine.py").read_text() + "# edited\n")
    with pytest.raises(paceline.InputError, match=r"mine\.py:make was edited.*paceline resume run"):
        train(env="mine.py:make", out="run")
    shutil.move("mine.py", "stopped")
    with pytest.raises(paceline.InputError, match=r"env=FOLDER/mine\.py:make"):
        paceline.resume("run")
    assert paceline.resume("run", env="stopped/mine.py:make").metrics.equals(
        paceline.Run.open(Path("finished")).metrics
    )
    assert "stopped/mine.py has been edited" in capsys.readouterr().err
    monkeypatch.chdir("finished")
    Path("stopped").mkdir()
    Path("stopped/mine.py").write_text("another file, at the path that the run names")
    paceline.evaluate("../run", episodes=1)
    said = capsys.readouterr().err
    assert "Importing ../stopped/mine.py" in said and "edited" not in said


@pytest.mark.parametrize(("source", "step"), [("finished", 600), ("finished/evaluations/400", 400)])
def test_init_from_starts_where_the_other_run_stood(source, step):
    run = train(algorithm="al-dqn", init_from=Path(source), lr=1e-3, seeds=[1], optimizer="sgd")
    started, left = (
        safetensors.numpy.load_file(Path(folder, f"evaluations/{at}/seed-1.safetensors"))
        for folder, at in [(run.path, 0), ("finished", step)]
    )
    np.testing.assert_equal(started, left)
    assert (weights(run, 1) != np.concatenate([array.ravel() for _, array in sorted(left.items())])).any()


def test_init_from_brings_the_optimiser_and_a_resume_no_longer_needs_the_source():
    with stopped_at(0):
        train(init_from="finished", out="run")
    old, new = (Checkpoints(Path(folder)).newest().arrays for folder in ("finished", "run"))
    learnt = [name for name in old if name.startswith("learner.")]
    assert any("optimizer_state" in name for name in learnt) and all((old[name] == new[name]).all() for name in learnt)
    shutil.rmtree("finished")
    assert paceline.resume("run").summary["status"] == "finished"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden": [9]}, r"hidden: \[8\] there, \[9\] now"),
        ({"hidden": [8, 2]}, "differ from those of this run"),
        ({"activation": "tanh"}, "activation: relu there, tanh now"),
        ({"normalize_obs": True}, "normalize_obs: false there"),
        ({"seeds": 3}, "no seed 2"),
        ({"init_from": "finished/seed-0/policy.safetensors"}, "holds no learner"),
        ({"init_from": "nowhere"}, "not a run's folder"),
    ],
)
def test_init_from_refuses_what_does_not_fit(changes, message):
    with pytest.raises(paceline.InputError, match=message):
        train(**{"init_from": "finished", "out": "run", **changes})
    assert not Path("run").exists()


def test_ring_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(paceline.InputError, match=r"Replay takes 44,000\.0 GB of that: lower buffer_size"):
        train(buffer_size=1e9, seeds=1_000)


def test_scratch_memory_counts_too(monkeypatch):
    """The rollout is 0.3 MB, and its activations are 25 MB."""
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 2e7}))
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(paceline.InputError, match="Lower rollout_length"):
        paceline.train("a2c", env, envs=1, rollout_length=6_400, hidden=[1_000], steps=6_400, device="cpu")
