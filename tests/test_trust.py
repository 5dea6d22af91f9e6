"""A stored run imports only the code that this user has named."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

import paceline
from paceline.algorithms.ppo import PPO
from paceline.runs import reopening, tensors, trust
from paceline.settings.layers import Layer
from paceline.settings.text import read_assignments, read_file, to_yaml

STORED_RUN = Path(__file__).with_name("stored") / "format-1/ppo"
MARKER_SOURCE = """import gymnasium
open("executed", "w").close()
def make():
    return gymnasium.make("CartPole-v1")
"""


@pytest.fixture(autouse=True)
def shared_run(in_an_empty_folder, tmp_path, monkeypatch):
    """A run of another user, with modules beside it and in the working directory that create the file `executed`."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(STORED_RUN, "shared")
    for path in ("shared/marker.py", "marker.py", "gym.py"):
        Path(path).write_text(MARKER_SOURCE)
    edit_summary("shared", changes=[])
    yield
    sys.modules.pop("marker", None)


def edit_config(directory, values):
    path = Path(directory, "config.yaml")
    path.write_text(to_yaml(read_file(path) | values))


def edit_summary(directory, **values):
    path = Path(directory, "summary.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def read_saved(directory, **arguments):
    run = paceline.Run.open(Path(directory))
    return reopening.saved_layer(run, Layer.of_user("argument", arguments), lambda _: None).values


def create_own_run(project):
    """Return a run directory whose env is `project`/env.py, which this user has named for training."""
    Path(project).mkdir()
    Path(project, "env.py").write_text(MARKER_SOURCE)
    name, directory = f"{project}/env.py:make", shutil.copytree("shared", Path(project, "run"))
    edit_config(directory, {"env": name})
    settings = paceline.Run.open(directory).summary["settings"] | {"env": "env.py:make"}
    digest = paceline.plugins.digest_of(f"{project}/env.py")
    edit_summary(directory, settings=settings, sources={"env": digest}, files={"env": "../env.py"})
    trust.register({"env": name})
    return directory


COMMANDS = {
    "eval": lambda: paceline.evaluate("shared"),
    "resume": lambda: paceline.resume("shared"),
    "collect": lambda: paceline.collect("shared", episodes=1, out="data.npz"),
    "train": lambda: paceline.train(config="shared/config.yaml"),
    "show": lambda: paceline.show(config="shared/config.yaml"),
}


@pytest.mark.parametrize(
    "values",
    [
        {"algorithm": "shared/marker.py:make"},
        {"algorithm": "marker:make"},
        {"algorithm": "gym:make"},
        {"algorithm": ["ppo", "marker:make"]},
        {"algorithm": "ppo,marker:make"},
        {"env": "shared/marker.py:make"},
        {"env": "gym:marker:Marker-v0"},
        {"env": "CartPole-v1,gym:marker:Marker-v0"},
        {"env": {"name": "gym:marker:Marker-v0"}},
        {"env.name": "marker.py:make"},
        {"env": {"name": {"name": "marker.py:make"}}},
        {"env": {"name": "gym:GymV26Environment-v0", "env_id": "marker:Marker-v0"}},
        {"env": {"name": "gym:CartPole-v1", "config": {"types": ["marker.make"]}}},
        {"env": {"name": "gym:CartPole-v1", "module": "marker"}},
        {"encoder": "shared/marker.py:make"},
        {"encoder": "gym:make"},
        {"memory": "shared/marker.py:make"},
        {"memory": {"name": "marker:make"}},
        {"memory": {"name": {"name": "marker:make"}}},
    ],
    ids=str,
)
def test_code_in_a_stored_config_is_refused_by_every_command(values):
    edit_config("shared", values)
    for command in COMMANDS.values():
        with pytest.raises(paceline.InputError, match=r"If you trust it, pass: |should be a name"):
            command()
    assert not Path("executed").exists()


@pytest.mark.parametrize("values", [{"sweep": {"encoder": ["marker:make"]}}, {"launcher": "slurm"}, {"out": "a"}])
def test_stored_config_cannot_set_a_sweep_or_a_launcher(values):
    edit_config("shared", values)
    with pytest.raises(paceline.InputError, match="is a run's config, which cannot set"):
        paceline.train(config="shared/config.yaml")


def test_config_outside_a_run_counts_as_the_users_own():
    Path("mine.yaml").write_text("env: marker.py:make\n")
    assert reopening.read_config_file(Path("mine.yaml"), Layer("argument", {})).values == {"env": "marker.py:make"}


def test_arguments_in_the_error_open_the_run_once():
    options = {"weights": "a b,c.pkl", "config": {"types": ["marker.make"]}, "scale": "0.5"}
    edit_config("shared", {"env": {"name": "shared/marker.py:make", "map_name": "8x8", "size": 3, **options}})
    with pytest.raises(paceline.InputError) as error:
        read_saved("shared")
    arguments = read_assignments(shlex.split(str(error.value).partition("pass: ")[2]))
    assert arguments == {"env": "shared/marker.py:make", **{f"env.{key}": value for key, value in options.items()}}
    assert read_saved("shared", **arguments)["env.map_name"] == "8x8"
    with pytest.raises(paceline.InputError, match="If you trust it"):
        read_saved("shared")


def test_argument_for_a_run_of_the_first_release_is_remembered():
    shutil.copy(STORED_RUN / "summary.json", "shared")
    edit_config("shared", {"env": "shared/marker.py:make"})
    with pytest.raises(paceline.InputError, match=r"pass: env=shared/marker\.py:make"):
        read_saved("shared")
    read_saved("shared", env="shared/marker.py:make")
    assert read_saved("shared")["env"] == "shared/marker.py:make"


def test_own_run_opens_after_moves_and_an_edit(monkeypatch):
    create_own_run("project")
    Path("project").rename("renamed")
    assert read_saved("renamed/run")["env"] == "renamed/env.py:make"
    Path("renamed/env.py").unlink()
    Path("renamed/env.py").write_text(MARKER_SOURCE + "# edited\n")
    assert read_saved("renamed/run")["env"] == "renamed/env.py:make"
    expected = Path("renamed/env.py").absolute()
    Path("renamed/run").rename("shared/moved")
    monkeypatch.chdir("shared")
    assert read_saved("moved")["env"] == f"{expected}:make"


def test_copy_of_a_trusted_file_and_its_other_attributes_are_not_trusted():
    create_own_run("project")
    shutil.copytree("project", "copy")
    edit_config("copy/run", {"env": "copy/env.py:make"})
    with pytest.raises(paceline.InputError, match=r"pass: env=copy/env\.py:make"):
        read_saved("copy/run")
    edit_config("project/run", {"env": "project/env.py:gymnasium"})
    with pytest.raises(paceline.InputError, match=r"pass: env=project/env\.py:gymnasium"):
        read_saved("project/run")


@pytest.mark.parametrize("values", [{"env": "gym:marker:Marker-v0"}, {"env.weights": "marker.py"}], ids=str)
def test_trusted_name_does_not_cover_another_working_directory(values, monkeypatch):
    edit_config("shared", values)
    trust.register(values)
    assert values.items() <= read_saved("shared").items()
    monkeypatch.chdir("shared")
    with pytest.raises(paceline.InputError, match="If you trust it"):
        read_saved(".")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"entry_point": "gymnasium.envs.classic_control.pendulum:PendulumEnv", "kwargs": {"g": 9}}, True),
        ({"entry_point": "marker:make"}, False),
        ({"entry_point": "gymnasium.envs.registration:make", "kwargs": {}}, False),
        ({"entry_point": "minigrid.envs:EmptyEnv", "additional_wrappers": [{"entry_point": "marker:make"}]}, False),
        ({"entry_point": "minigrid.envs:EmptyEnv", "kwargs": {"id": "marker:Marker-v0"}}, False),
    ],
)
def test_minari_env_is_trusted_only_with_standard_entry_points(spec, expected, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    Path("minari/set-v0/data").mkdir(parents=True)
    Path("minari/set-v0/data/metadata.json").write_text(json.dumps({"eval_env_spec": json.dumps(spec)}))
    assert trust.is_trusted("env", "minari:set-v0") is expected
    trust.register({"env": "minari:set-v0"})
    assert trust.is_trusted("env", "minari:set-v0")


@pytest.mark.parametrize(
    "settings",
    [
        {"memory": "shared/marker.py:make"},
        {"memory": {"name": "shared/marker.py:make"}},
        {"memory": {"name": {"name": "marker:make"}}},
        {"memory": ["marker:make"]},
        {"encoder": "marker:make"},
    ],
    ids=str,
)
def test_policy_metadata_is_never_imported(settings):
    path = Path("shared/seed-0/policy.safetensors")
    arrays, record = tensors.read(path)
    path.write_bytes(tensors.encode(arrays, record | {"settings": record["settings"] | settings}))
    for command in (paceline.load, paceline.evaluate):
        with pytest.raises(paceline.InputError, match=f"Pass that class, as {next(iter(settings))}="):
            command("shared")
    with pytest.raises(ValidationError):
        PPO(**settings)
    assert not Path("executed").exists()


def test_report_and_train_into_a_shared_run_import_nothing():
    edit_config("shared", {"env": "shared/marker.py:make", "memory": "marker:make"})
    assert paceline.report("shared")["runs"] == 1
    with pytest.raises(paceline.InputError, match="other settings"):
        paceline.train("ppo", "gym:CartPole-v1", out="shared")
    assert not Path("executed").exists()
