"""TensorBoard and Weights & Biases, through their own clients; the latter offline."""

import io
import json
import sys
from pathlib import Path

import PIL.Image
import pytest
import sinks
from cases import stopped_at

import paceline
from paceline.runs.trackers import to_tensorboard, to_wandb

pytestmark = pytest.mark.xdist_group("trackers")

SETTINGS = {"steps": 400, "hidden": [8], "rollout_length": 25, "seeds": [4, 2], "eval_every": 200, "log_every": 100}
LABELS = {"entity": "team", "project": "poles", "group": "007", "name": "first", "tags": ["small", 2]}


def train(**changes):
    return paceline.train("ppo", "gym:CartPole-v1", **{**SETTINGS, **changes})


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """Stopped while an evaluation was due, resumed, and extended."""
    out = tmp_path_factory.mktemp("tracked")
    with stopped_at(200):
        train(out=out, track=["tensorboard", "wandb"], wandb=LABELS, video="mp4", video_steps=4, video_skip=2)
    paceline.resume(out)
    return paceline.resume(out, steps=600)


def test_every_tracker_has_a_series_for_each_seed_with_each_step_once(tracked):
    assert sinks.in_tensorboard(tracked) == sinks.in_wandb(tracked) == sinks.in_csv(tracked)
    assert [row["_step"] for row in sinks.wandb_history(tracked, 2)] == list(range(0, 700, 100))


def test_wandb_gets_the_labels_and_the_resolved_settings(tracked):
    records = list(sinks.wandb_records(tracked, 2))
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.entity, run.project, run.run_group, run.display_name) == ("team", "poles", "007", "first-seed-2")
    assert list(run.tags) == ["small", "2"]
    config = {it.key: json.loads(it.value_json) for record in records for it in record.config.update}
    assert (config["steps"], config["gae_lambda"], config["seed"]) == (600, 0.95, 2)


def test_tensorboard_gets_the_resolved_settings(tracked):
    (text,) = sinks.tensorboard_events(tracked, 2).Tensors("settings/text_summary")
    assert b"    gae_lambda: 0.95\n" in text.tensor_proto.string_val[0]


def test_each_evaluation_is_filmed_and_sent(tracked):
    steps, images = [0, 200, 400, 600], sinks.tensorboard_events(tracked, 4).Images("eval/video")
    assert sorted(int(path.stem) for path in tracked.path.glob("videos/*.mp4")) == steps
    assert [image.step for image in images] == steps
    assert PIL.Image.open(io.BytesIO(images[0].encoded_image_string)).n_frames == 3
    assert [row["_step"] for row in sinks.wandb_history(tracked, 4) if "eval/video.path" in row] == steps


def test_wandb_skips_the_steps_that_its_server_already_has(monkeypatch):
    monkeypatch.setattr("wandb.Run.step", 201)
    assert [row["_step"] for row in sinks.wandb_history(train(track="wandb", seeds=[2]), 2)] == [300, 400]


@pytest.mark.parametrize("method", ["__init__", "log", "close"])
def test_failing_tracker_ends_neither_training_nor_the_other_tracker(method, monkeypatch, capsys):
    monkeypatch.setattr(to_wandb.Tracker, method, lambda *_: 1 / 0)
    run = train(track=["wandb", "tensorboard"], seeds=[2])
    assert run.summary["status"] == "finished" and sinks.in_tensorboard(run) == sinks.in_csv(run)
    assert capsys.readouterr().err.count("The tracker wandb failed (ZeroDivisionError") == 1


def test_no_tracker_runs_unasked_and_one_can_be_sent_a_finished_run(monkeypatch):
    with monkeypatch.context() as patch:
        opened = []
        for module in (to_wandb, to_tensorboard):
            patch.setattr(module, "Tracker", lambda *given: opened.append(given))
        run = train()
    assert not opened and not Path(run.path, "wandb").exists()
    assert sinks.in_tensorboard(paceline.resume(run, track="tensorboard")) == sinks.in_csv(run)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"track": "mlflow"}, "'tensorboard' or 'wandb'"),
        ({"wandb.project": "poles"}, r"wandb.project does nothing with track=\[\]"),
        ({"track": "wandb", "wandb.projcet": "poles"}, "Did you mean wandb.project"),
        ({"track": "tensorboard", "seeds": 257}, "up to 256 seeds"),
        ({"track": "wandb"}, "pip install wandb"),
    ],
)
def test_mistake_is_refused_before_training(changes, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(paceline.InputError, match=message):
        train(**changes)
    assert not Path("runs").exists()
