"""The command line. It only parses and prints; `api` does the work."""

import contextlib
import gc
import inspect
import itertools
import json
import os
import signal
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Annotated, Any

import typer

from paceline import api
from paceline.display import results
from paceline.errors import InputError, RunError, SaveError, refuse_unknown
from paceline.runs.files import Run, Stopped, Sweep
from paceline.settings.text import read_assignments

app = typer.Typer(
    description="Fast reinforcement learning in JAX. Start with: paceline train ppo CartPole-v1 seeds=8",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Words = Annotated[list[str] | None, typer.Argument(metavar="ALGORITHM ENV [key=value]...", show_default=False)]
RunWords = Annotated[list[str] | None, typer.Argument(metavar="RUN [key=value]...", show_default=False)]
CollectWords = Annotated[
    list[str] | None, typer.Argument(metavar="RUN|random ENV|scripted ENV [key=value]...", show_default=False)
]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", description="A YAML file of settings; the command line wins.")
]
Json = Annotated[bool, typer.Option("--json", description="Print the result as one JSON value.")]
DryRun = Annotated[bool, typer.Option("--dry-run", description="Check and list the runs, but train nothing.")]
ReportWords = Annotated[list[str] | None, typer.Argument(metavar="RUN... [key=value]...", show_default=False)]
_TAKES_SETTINGS = {"ignore_unknown_options": True}


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        print("paceline", importlib.metadata.version("paceline"))
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, description="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(context_settings=_TAKES_SETTINGS)
def train(words: Words = None, config: Config = None, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Train an algorithm on an env. Comma lists make a sweep.

    For example: paceline train sac gym:Hopper-v5 seeds=4 lr=1e-3,3e-4. `paceline show ALGORITHM ENV` lists the
    settings. launcher=ray and launcher=slurm train on a cluster.
    """
    request = _request(words, ("algorithm", "env"), config, sweeps=True)
    _train_and_print(api.train, request | ({"dry_run": True} if dry_run else {}), as_json)


@app.command(context_settings=_TAKES_SETTINGS)
def report(words: ReportWords = None, as_json: Json = False) -> None:
    """Compare runs, or folders of them, finished or not.

    out=FILE.html writes a page; .md, .tex and .csv the tables; .pdf, .svg and .png the figures. Several may be given
    with commas, and overwrite=true replaces them. Also takes metric=NAME,NAME, x=env_steps|updates|seconds,
    references=FILE.yaml and top=N.
    """
    words = words or []
    folders = [word for word in words if _is_folder(word)]
    if not folders:
        raise InputError("No run is named. Give a folder of them, as in `paceline report runs`.")
    request = _request([word for word in words if word not in folders], (), sweeps=True)
    request |= request.pop("sweep", {})  # Here commas only make a list.
    if "out" in request:
        request["out"] = request["out"].strip("[]").split(",")
    _print(api.report(*folders, **request), results.report, as_json)


@app.command(context_settings=_TAKES_SETTINGS)
def resume(words: RunWords = None, as_json: Json = False) -> None:
    """Carry a stopped or killed run on from its checkpoint.

    steps=N is a new total, also for a finished run. Settings that do not shape results, such as device, track and
    max_seconds, may change. Give env=, algorithm=, encoder=, memory= or data= if your file has moved.
    """
    _train_and_print(api.resume, _about_a_run(words), as_json)


@app.command("eval", context_settings=_TAKES_SETTINGS)
def evaluate(words: RunWords = None, as_json: Json = False) -> None:
    """Play a run's saved policies, and give their mean return with its 95% interval.

    Takes episodes=N, which=last|best|STEP, greedy=false, seed=S, episode_seed=N, env=NAME, env.KEY=VALUE, device=cpu,
    policy=actor|flow, and video=FILE.gif|FILE.mp4 with video_skip=N and video_steps=N.
    """
    with _only_results_on_stdout():
        result = api.evaluate(**_about_a_run(words))
    _print(result, results.assessment, as_json)


@app.command(context_settings=_TAKES_SETTINGS)
def export(words: RunWords = None, as_json: Json = False) -> None:
    """Write a policy as ONNX, to run without paceline.

    Takes out=FILE.onnx, seed=S, which=last|best|STEP and policy=actor|flow, and algorithm=, encoder= or memory= if
    they were your own.
    """
    request = _about_a_run(words)
    refuse_unknown("export", request, inspect.signature(api.export).parameters, "See paceline export --help.")
    if "out" not in request:
        raise InputError("export needs a file to write. Give it as out=FILE.onnx.")
    with _only_results_on_stdout():
        graph = api.export(**request)
    _print(graph, results.graph, as_json)


@app.command(context_settings=_TAKES_SETTINGS)
def collect(words: CollectWords = None, as_json: Json = False) -> None:
    """Record a run's policy, random actions or OGBench's scripts as a dataset.

    Takes episodes=N and out=FILE.h5|FILE.npz|minari:ID, and episode_seed=N and env.KEY=VALUE. To keep only good
    episodes: min_return=R, successful=true, max_attempts=N. For a run: which=, seed=, greedy=false, policy=, env=.
    Ctrl-C writes the episodes that have finished.
    """
    if not words or _is_setting(words[0]):
        raise InputError("Nothing is named to record. Give a run's folder first, or random ENV, or scripted ENV.")
    from paceline.runs.collection import CollectionStopped

    try:
        with _only_results_on_stdout():
            description = api.collect(words[0], **_request(words[1:], ("env",)))
        status = int(description["episodes"] < description["wanted"])
    except CollectionStopped as stop:
        description, status = stop.description, 128 + stop.signal_number
    if description is not None:
        _print(description, results.dataset, as_json)
    raise typer.Exit(status)


@app.command(context_settings=_TAKES_SETTINGS)
def show(words: Words = None, config: Config = None, as_json: Json = False) -> None:
    """Show each setting that `train` would use, with its origin and meaning. ENV may be left out.

    `paceline show DATA [ENV]` describes a dataset, and checks it against the env. data_keys.KEY=ROLE says what a key
    holds.
    """
    with _only_results_on_stdout():
        shown = api.show(**_request(words, ("algorithm", "env"), config))
    _print(shown, results.settings if "settings" in shown else results.dataset, as_json)


@app.command("list")
def list_(
    kind: Annotated[str, typer.Argument(metavar="[algorithms|envs]")] = "algorithms", as_json: Json = False
) -> None:
    """List the algorithms or the envs."""
    _print(api.available(kind), results.envs if kind == "envs" else results.algorithms, as_json)


def main() -> None:
    # Until train or collect handles the signal there is nothing to save, and JAX can swallow a KeyboardInterrupt.
    signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
    # Importing and tracing make millions of lasting objects. Searching them for cycles would double the wait.
    gc.set_threshold(500_000)
    try:
        app(prog_name="paceline")
    except (InputError, RunError, SaveError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


def _print(result: Any, for_people: Callable[[Any], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, default=str))
    else:
        for_people(result)


def _train_and_print(function: Callable[..., Run | Sweep], request: dict[str, Any], as_json: bool) -> None:
    try:
        with _only_results_on_stdout():
            run = function(**request)
        parts = run.summary["runs" if isinstance(run, Sweep) else "seeds"]
        status = int(any(each["status"] == "failed" for each in parts))
    except Stopped as stop:
        run, status = stop.run, 128 + stop.signal_number
    for_people = results.sweep if isinstance(run, Sweep) else results.run
    _print(run.summary, lambda summary: for_people(summary, run.path), as_json)
    raise typer.Exit(status)


def _is_folder(word: str) -> bool:
    """Those of a sweep have an equals sign in their names too."""
    return Path(word).is_dir() or not ("=" in word.partition("/")[0] or word.startswith("-"))


def _is_setting(word: str) -> bool:
    return "=" in word and not Path(word).exists()


def _about_a_run(words: list[str] | None) -> dict[str, Any]:
    if not words or _is_setting(words[0]):
        raise InputError("No run is named. Give its folder first, as in runs/ppo-CartPole-v1-1a2b3c4d.")
    return _request(words[1:], ()) | {"run": words[0]}


def _request(
    words: list[str] | None, positional: tuple[str, ...], config: Path | None = None, sweeps: bool = False
) -> dict[str, Any]:
    words = words or []
    for word in words:
        if word.startswith("-"):
            setting = word.lstrip("-").partition("=")[0].replace("-", "_")
            raise InputError(f"There is no option {word}. Settings take no dashes, as in {setting}=VALUE.")
    names = list(itertools.takewhile(lambda word: "=" not in word, words[: len(positional)]))
    request = read_assignments(words[len(names) :])
    named = dict(zip(positional, names, strict=False)) | ({"config": config} if config else {})
    if twice := [key for key in named if key in request]:
        raise InputError(f"{twice[0]} is given twice. Keep one.")
    if not sweeps and isinstance(swept := request.get("sweep"), dict) and swept:
        key = next(iter(swept))
        raise InputError(f"{key} has several values, and only train makes a sweep. Give one, or a list in brackets.")
    return request | named


@contextlib.contextmanager
def _only_results_on_stdout() -> Generator[None]:
    """Whatever an env prints, from Python or from C, goes to standard error."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
