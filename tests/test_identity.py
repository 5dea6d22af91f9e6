"""A run's identity covers the modules, files and objects that it depends on, and a resume records their changes."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import cloudpickle
import gymnasium
import jax
import numpy as np
import pandas
import pytest
from cases import stopped_at

import paceline
from paceline.runs import folder, provenance
from paceline.runs.preparation import experiment_of
from paceline.runs.record import Record
from paceline.settings.fingerprints import compute_fingerprint
from paceline.settings.layers import Layer

STORED_RUN = Path(__file__).with_name("stored") / "format-1/ppo"
SETTINGS = {"steps": 64, "envs": 1, "hidden": [], "rollout_length": 16, "eval_every": 0, "eval_episodes": 1}
ENV_SOURCE = """import gymnasium
import numpy as np
{header}

class Env(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, option=None):
        self.option = option

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), dict()

    def step(self, action):
        {statement}
        return np.zeros(1, np.float32), float(REWARD), True, False, dict()
"""


@pytest.fixture(autouse=True)
def isolated_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    gymnasium.registry.pop("Identity-v0", None)
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        if str(tmp_path) in str(namespace.get("__spec__")):
            del sys.modules[name]


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def format_env(header="REWARD = 1", statement="pass"):
    return ENV_SOURCE.format(header=header, statement=statement)


def define_env(**parts):
    """Return an env class as a script or a notebook defines it."""
    exec(format_env(**parts), namespace := {"__name__": "script"})
    return namespace["Env"]


def resolve_experiment(env, **settings):
    return experiment_of([Layer.of_user("test", {"algorithm": "a2c", "env": env, **SETTINGS, **settings})])


def get_reward(experiment):
    return experiment.env.bank(1).copies[0].unwrapped.step(0)[1]


def store_run(directory, experiment, status="finished"):
    """Write the files of a run of `experiment` without training."""
    shutil.copytree(STORED_RUN, directory)
    summary = json.loads((STORED_RUN / "summary.json").read_text())
    summary |= {"status": status, "sources": experiment.sources, "settings": experiment.reported(), "changes": []}
    summary["added_defaults"] = experiment.list_added_defaults()
    write_files(
        {f"{directory}/summary.json": json.dumps(summary), f"{directory}/config.yaml": json.dumps(experiment.config())}
    )
    return paceline.Run.open(Path(directory))


REGISTRATION = "import gymnasium\ngymnasium.register('Identity-v0', '{}' + ':Env')\n"
IMPORT_CASES = {
    "direct": ("env.py:Env", {"env.py": format_env("from reward import REWARD")}),
    "lazy": ("env.py:Env", {"env.py": format_env("", "from reward import REWARD")}),
    "nested": ("env.py:Env", {"env.py": format_env("from middle import *"), "middle.py": "from reward import REWARD"}),
    "computed": ("env.py:Env", {"env.py": format_env("REWARD = __import__('re' + 'ward').REWARD")}),
    "relative": (
        "env.py:Env",
        {
            "env.py": format_env("from package.inner import REWARD"),
            "package/__init__.py": "",
            "package/inner/__init__.py": "from .. import leaf\nREWARD = leaf.REWARD",
            "package/leaf.py": "from reward import REWARD",
        },
    ),
    "namespace": (
        "env.py:Env",
        {"env.py": format_env("from space.a.b import REWARD"), "space/a/b.py": "from reward import REWARD"},
    ),
    "entry point": (
        "gym:register:Identity-v0",
        {"register.py": REGISTRATION.format("entry"), "entry.py": format_env("from reward import REWARD")},
    ),
}


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(("env", "files"), IMPORT_CASES.values(), ids=IMPORT_CASES)
def test_edit_to_an_imported_module_changes_the_digest_and_the_code_that_runs(env, files):
    write_files({**files, "reward.py": "REWARD = 1"})
    first, status = resolve_experiment(env), Path("reward.py").stat()
    assert get_reward(first) == 1 and resolve_experiment(env).digest() == first.digest()
    # With the same size and mtime, Python would take the cached bytecode.
    write_files({"reward.py": "REWARD = 2"})
    os.utime("reward.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    second = resolve_experiment(env)
    assert get_reward(second) == 2 and second.digest() != first.digest()
    with pytest.raises(paceline.InputError, match="module reward was edited"):
        folder.check_same(store_run("run", first), second, True)


def test_module_that_the_program_imported_before_its_edit_is_imported_again(monkeypatch):
    write_files({"env.py": format_env("from reward import REWARD"), "reward.py": "REWARD = 1"})
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module("reward")
    write_files({"reward.py": "REWARD = 2"})
    assert get_reward(resolve_experiment("env.py:Env")) == 2


def test_each_file_imports_the_module_beside_it():
    for name, reward in [("first", 1), ("second", 2)]:
        write_files({f"{name}/env.py": format_env("from reward import *"), f"{name}/reward.py": f"REWARD = {reward}"})
    assert [get_reward(resolve_experiment(f"{name}/env.py:Env")) for name in ("first", "second", "first")] == [1, 2, 1]


def test_algorithm_and_encoder_cover_their_imports_and_no_other_file():
    source = "import shared\nfrom paceline.algorithms.a2c import A2C\nclass Mine(A2C): pass\nencode = print"
    write_files({"mine.py": source, "shared.py": "", "unrelated.py": "", "env.py": format_env()})
    sources = resolve_experiment("env.py:Env", algorithm="mine.py:Mine", encoder="mine.py:encode").sources
    assert sources.keys() == {"algorithm", "algorithm:shared", "encoder", "encoder:shared", "env"}


@pytest.mark.parametrize(
    "option",
    ["input/a/prices.csv", Path("input/a/prices.csv"), "input", {"a": [1, "input/a"]}, "input/*/p*.csv"],
    ids=str,
)
def test_file_in_an_env_option_is_part_of_the_identity(option):
    write_files({"env.py": format_env(), "input/a/prices.csv": "1"})
    env = {"name": "env.py:Env", "option": option}
    first = resolve_experiment(env)
    store_run("input/run", first)
    assert resolve_experiment(env).digest() == first.digest()
    write_files({"input/a/prices.csv": "2"})
    with pytest.raises(paceline.InputError, match=r"content of env\.option was edited"):
        paceline.train("a2c", env, out="input/run", **SETTINGS)


def test_log_file_of_an_env_is_no_part_of_the_identity():
    write_files({"env.py": format_env(statement="with open(self.option, 'a') as log: log.write('step')")})
    digests = {resolve_experiment({"name": "env.py:Env", "option": "log.txt"}).digest() for _ in range(2)}
    assert len(digests) == 1 and Path("log.txt").exists()


def test_arrays_with_the_same_repr_are_different_envs_in_a_sweep_and_a_report():
    write_files({"env.py": format_env()})
    arrays = [np.zeros(5_000), np.zeros(5_000)]
    arrays[1][2_500] = 1
    for index, array in enumerate(arrays):
        store_run(f"study/option{index}", resolve_experiment({"name": "env.py:Env", "option": array}))
    assert len({row["env"] for row in paceline.report("study")["scores"]}) == 2
    swept = {"env.option": [arrays[1].copy(), np.ones(5_000)]}
    sweep = paceline.train("a2c", "env.py:Env", sweep=swept, out="study", dry_run=True, **SETTINGS)
    assert [run["status"] for run in sweep.summary["runs"]] == ["finished", "new"] and sweep[0].path.name == "option1"
    with pytest.raises(paceline.InputError, match=r"Pass it again, as env\.option="):
        paceline.evaluate("study/option0")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"header": "REWARD = 1"}, {"header": "REWARD = 2"}),
        ({"statement": "REWARD = 1"}, {"statement": "REWARD = 2"}),
        tuple({"header": f"f = lambda x={n}: x", "statement": "REWARD = f()"} for n in (1, 2)),
        tuple({"header": f"T = np.zeros(5000); T[2500] = {n}", "statement": "REWARD = T.sum()"} for n in (1, 2)),
        tuple({"header": f"import jax; f = jax.jit(lambda: {n})", "statement": "REWARD = f()"} for n in (1, 2)),
    ],
)
def test_fingerprint_covers_code_and_the_values_that_it_refers_to(old, new):
    first, again, edited = (compute_fingerprint(define_env(**parts)) for parts in (old, old, new))
    assert first == again != edited and None not in (first, edited)


def test_fingerprint_covers_lazy_imports_and_object_state():
    write_files({"reward.py": "REWARD = 1"})
    env = define_env(statement="from reward import REWARD")
    fingerprints = [compute_fingerprint(each) for each in (env, env(1), env(2))]
    write_files({"reward.py": "REWARD = 2"})
    assert len({*fingerprints, compute_fingerprint(env)} - {None}) == 4


def test_fingerprint_covers_every_row_of_a_data_frame():
    index = pandas.date_range("2020-01-01", periods=5_000)
    frames = [pandas.DataFrame({"price": np.arange(5_000) == row, "name": "a"}, index) for row in (2_500, 2_500, 2_501)]
    first, again, edited = map(compute_fingerprint, frames)
    assert first == again != edited


def test_fingerprint_is_the_same_in_another_process():
    env = define_env(header="NAMES = {'a', 'b', 'c'}", statement="REWARD = len(NAMES)")
    program = (
        "import pickle, sys; from paceline.settings.fingerprints import compute_fingerprint;"
        "print(compute_fingerprint(pickle.load(sys.stdin.buffer)))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], input=cloudpickle.dumps(env))
    env.action_space.sample()
    assert output.decode().strip() == compute_fingerprint(env)


def test_sweep_returns_a_finished_run_only_if_its_class_is_known_to_be_unchanged():
    def plan_sweep(env, out):
        return paceline.train("a2c", env, sweep={"lr": [0.1]}, out=out, dry_run=True, **SETTINGS)

    store_run("study/lr=0.1", resolve_experiment(define_env(), lr=0.1))
    assert plan_sweep(define_env(), "study").summary["runs"][0]["status"] == "finished"
    edited = define_env(header="REWARD = 2")
    with pytest.raises(paceline.InputError, match="script:Env was edited"):
        plan_sweep(edited, "study")
    store_run("study/edited", resolve_experiment(edited, lr=0.1))
    assert len({row["env"] for row in paceline.report("study")["scores"]}) == 2

    edited.lock = threading.Lock()
    store_run("opaque/lr=0.1", resolve_experiment(edited, lr=0.1))
    with pytest.raises(paceline.InputError, match="may have changed since"):
        plan_sweep(edited, "opaque")


def test_env_that_the_program_registers_is_part_of_the_identity():
    digests = set()
    for reward in (1, 1, 2):
        gymnasium.registry.pop("Identity-v0", None)
        gymnasium.register("Identity-v0", define_env(header=f"REWARD = {reward}"))
        digests.add(resolve_experiment("gym:Identity-v0").digest())
    assert len(digests) == 2


def test_run_of_the_first_release_with_unrecorded_imports_resumes_but_is_not_returned():
    write_files({"env.py": format_env("from reward import REWARD"), "reward.py": "REWARD = 1"})
    experiment = resolve_experiment("env.py:Env")
    run = store_run("run", experiment, "stopped")
    del run.summary["changes"], run.summary["sources"]["env:reward"]
    folder.check_same(run, experiment, True)
    run.summary["status"] = "finished"
    with pytest.raises(paceline.InputError, match="module reward may have changed"):
        folder.check_same(run, experiment, True)


@pytest.mark.parametrize(
    ("option", "unverified"),
    [(np.zeros(5_000), ["env", "env.option"]), (np.int64(3), ["env"])],
    ids=["array", "scalar"],
)
def test_run_of_the_first_release_with_a_numpy_option_resumes(option, unverified):
    write_files({"env.py": format_env()})
    experiment = resolve_experiment({"name": "env.py:Env", "option": option})
    run = store_run("run", experiment, "stopped")
    config = experiment.config() | {"env": {"name": "env.py:Env", "option": repr(option)}}
    write_files({"run/config.yaml": json.dumps(config)})
    summary = {key: value for key, value in run.summary.items() if key != "changes"} | {"sources": {"env": None}}
    assert folder.changes_since(run, experiment) == ""
    assert provenance.compare_sources(summary, experiment.sources) == ([], unverified)


def copy_first_release_run(directory):
    """Copy a stored run to `directory`, and return the arguments of `train` that made it."""
    shutil.copy(STORED_RUN.with_name("envs.py"), ".")
    shutil.copytree(STORED_RUN.with_name("a2c-compiled"), directory)
    summary = paceline.Run.open(Path(directory)).summary
    return {key: summary["settings"][key] for key in summary["chosen"]} | {"preset": "published"}


def test_sweep_that_grows_finds_a_run_of_the_first_release():
    arguments = copy_first_release_run("study/old")
    sweep = paceline.train(**arguments, sweep={"discount": [0.99, 0.9]}, out="study", dry_run=True)
    assert [run["status"] for run in sweep.summary["runs"]] == ["finished", "new"] and sweep[0].path.name == "old"


def test_report_pools_new_seeds_with_a_run_of_the_first_release():
    arguments = copy_first_release_run("study/old")
    for name, settings in {"same": {"seed": 1}, "other": {"seed": 2, "normalize_advantages": True}}.items():
        Path("study", name).mkdir()
        experiment = experiment_of([Layer.of_user("test", arguments | settings)])
        record = Record(Path("study", name), experiment, jax.devices(), None, ())
        record.seeds[settings["seed"]].latest = {"eval/return": 1.0}
        record.summarize("finished")
    seed_counts = {row["method"]: row["seeds"] for row in paceline.report("study")["scores"]}
    assert seed_counts == {"a2c": 2, "a2c normalize_advantages=true": 1}


@pytest.mark.parametrize("argument", [{"device": "cpu"}, {"video": "gif"}, {"keep_evaluations": True}], ids=str)
def test_finished_run_refuses_arguments_that_need_training(argument):
    write_files({"env.py": format_env()})
    run = store_run("run", resolve_experiment("env.py:Env"))
    with pytest.raises(paceline.InputError, match=f"{next(iter(argument))} does nothing"):
        paceline.resume(run, **argument)


def test_finished_run_takes_a_moved_file_and_refuses_an_edited_one(capsys):
    write_files({"env.py": format_env(), "moved/env.py": format_env(), "edited/env.py": format_env("REWARD = 2")})
    run = store_run("run", resolve_experiment("env.py:Env"))
    write_files({"run/summary.json": json.dumps(run.summary | {"budgets": [{"from": 0, "steps": 64}]})})
    with pytest.raises(paceline.InputError, match="finished before the env changed"):
        paceline.resume("run", env="edited/env.py:Env")
    Path("run/metrics.csv").unlink()
    paceline.resume("run", env="moved/env.py:Env")
    assert paceline.Run.open(run.path).summary["files"] == {"env": "../moved/env.py"}
    assert "metrics.csv is missing" in capsys.readouterr().err


@pytest.mark.slow
def test_resume_records_each_change_with_its_step(capsys):
    write_files({"env.py": format_env("from reward import REWARD"), "reward.py": "REWARD = 1"})
    with stopped_at(32):
        paceline.train("a2c", "env.py:Env", out="run", log_every=16, **SETTINGS)
    original = paceline.Run.open(Path("run")).summary
    original["versions"]["numpy"] = "1.0"
    write_files({"reward.py": "REWARD = 2", "run/summary.json": json.dumps(original)})
    Path("run/metrics.csv").unlink()
    run = paceline.resume("run")
    assert run.score == 2 and all(run.summary[key] == original[key] for key in ("sources", "versions"))
    (change,) = run.summary["changes"]
    assert (change["step"], [*change["sources"]], change["versions"]) == (32, ["env:reward"], {"numpy": np.__version__})
    expected, messages = "at step 32, the env's module reward changed", capsys.readouterr().err
    assert expected in messages and "metrics.csv is missing" in messages
    assert any(expected in remark for remark in paceline.report("run")["remarks"])
    with pytest.raises(paceline.InputError, match="mixed code"):
        paceline.train("a2c", "env.py:Env", out="run", log_every=16, **SETTINGS)


@pytest.mark.slow
def test_sweep_skips_its_finished_runs_though_training_mutates_the_class():
    def train_sweep(reward):
        env = define_env(header=f"REWARD, CALLS = {reward}, []", statement="CALLS.append(action)")
        return paceline.train("a2c", env, sweep={"lr": [0.1, 0.2]}, out="study", progress=False, **SETTINGS)

    first = train_sweep(1)
    assert [run.score for run in first] == [1, 1]
    assert [run.summary for run in train_sweep(1)] == [run.summary for run in first]
    with pytest.raises(paceline.InputError, match="was edited"):
        train_sweep(2)
