"""One function for each command. JAX is imported inside them, so that `--help` need not wait for it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from paceline.algorithms import ALGORITHMS
from paceline.errors import InputError, convert_exit_to_error, did_you_mean, require
from paceline.runs.files import FilePath, Run, Sweep, path_of

if TYPE_CHECKING:
    from paceline.runs.policy import Policy


@convert_exit_to_error()
def train(
    algorithm: Any = None,
    env: Any = None,
    *,
    config: FilePath | None = None,
    progress: bool = True,
    dry_run: bool = False,
    **settings: Any,
) -> Any:
    """Train, and return the `Run`. The same run carries on if unfinished, and is returned as it is if finished.

    With a sweep, or for a dry run, it returns a `Sweep`, which is a sequence of runs. One of those that fails raises
    nothing, and is listed in the sweep's `summary`.

    Args:
        algorithm: A name such as "ppo", "FILE.py:Class", "module:Class", or a class.
        env: A name such as "CartPole-v1", "gym:Hopper-v5" or "FILE.py:Name"; a class, an env, or a function
            that makes one; or a mapping of "name" to one of those, with the env's options beside it.
        config: A YAML file of settings, which the arguments override. A run's config.yaml is checked as by `resume`.
        progress: Whether to show progress on standard error.
        dry_run: Check every run and say how it stands, but train nothing.
        **settings: Any that `show` lists; `out`, the folder; `sweep`, a list of values for each of some settings; and
            `launcher`.

    Raises:
        InputError: Before anything is compiled, if the request cannot work.
        KeyboardInterrupt: After saving, on Ctrl-C or SIGTERM.
    """
    from paceline.launch import request

    return request.train(*request.read(algorithm, env, config, settings), dry_run, quiet=not progress)


def report(*runs: Run | Sweep | FilePath, **settings: Any) -> dict[str, Any]:
    """Compare runs, and give every number of the comparison.

    Args:
        *runs: Runs, sweeps, or folders that hold them at any depth, finished or not.
        **settings: `out`, a file or a list of them, which may end in .html, .md, .tex, .csv, .pdf, .svg or .png, with
            `overwrite`; for the curves, `metric` and `x`, which is "env_steps", "updates" or "seconds"; `references`,
            each env's scores that count as 0 and 1, as a mapping or a YAML file; `top`, the methods in a figure.
    """
    from paceline.analysis.report import compare

    return compare(runs, settings)


@convert_exit_to_error()
def resume(run: Run | FilePath, *, progress: bool = True, **settings: Any) -> Run:
    """Carry a run on from its checkpoint.

    Args:
        run: A run or its folder.
        progress: Whether to show progress on standard error.
        **settings: `steps`, a new total; any setting that does not shape results, such as `device` or `track`; and
            the `algorithm`, `env`, `encoder`, `memory` or `data` if its file has moved or it was an object in Python.
            Code that you have never named for training is imported only if you pass it here.
    """
    from paceline.display.progress import Display
    from paceline.runs import resuming

    with Display(quiet=not progress) as display:
        return resuming.resume(Run.open(path_of(run)), settings, display)


@convert_exit_to_error()
def evaluate(run: Run | FilePath, *, progress: bool = True, **settings: Any) -> dict[str, Any]:
    """Play a run's saved policies; the `eval` command. Gives their `mean` return, its `interval`, and each of `seeds`.

    Args:
        run: A run or its folder.
        progress: Whether to say what it does on standard error.
        **settings: `episodes` and `greedy`, by default as in the run's own evaluations; `which`, "last", "best" or the
            step of a kept evaluation; `policy`, "actor" or "flow"; `seed`, to play only that seed's policy;
            `episode_seed`, for other episodes; `env` and its options; `video`, a .gif or .mp4 file, with `video_skip`
            and `video_steps`; `eval_envs`, `eval_max_length` and `device`; and your own `algorithm`, `encoder` or
            `memory`, as for `resume`.
    """
    from paceline.display.progress import Display
    from paceline.runs.assessment import assess

    with Display(quiet=not progress) as display:
        return assess(Run.open(path_of(run)), settings, display.say)


@convert_exit_to_error()
def load(
    run: Run | FilePath,
    seed: int | None = None,
    which: str | int = "last",
    algorithm: Any = None,
    encoder: Any = None,
    memory: Any = None,
    policy: str | None = None,
) -> "Policy":
    """A saved policy, with its normaliser.

    Args:
        run: A run, its folder, or one of its policy files.
        seed: Whose policy; by default the run's first seed's.
        which: "last", "best" for the one with the highest evaluation, or the step of a kept evaluation.
        algorithm: Your own algorithm, if one trained it. Code that a folder names is never imported.
        encoder: Likewise, your own encoder.
        memory: Likewise, your own memory core.
        policy: For GFP and FQL, "actor" or "flow".
    """
    from paceline.runs import policies
    from paceline.runs.policy import Policy

    return Policy(policies.find(run, seed, which, algorithm, encoder, memory).acting_with(policy))


@convert_exit_to_error()
def export(
    run: Run | FilePath,
    out: FilePath,
    seed: int | None = None,
    which: str | int = "last",
    algorithm: Any = None,
    encoder: Any = None,
    memory: Any = None,
    policy: str | None = None,
) -> dict[str, Any]:
    """Write the greedy policy as the ONNX file `out`, and describe its inputs and outputs. See `load` for the rest."""
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise InputError(f"out={out} cannot be used: it should name a file that ends in .onnx.")
    if path.exists():
        raise InputError(f"{path} already exists. Give another out=FILE.onnx, or delete that one.")
    require("export", "export", "jax2onnx", "onnxruntime", install="jax2onnx onnxruntime")
    from paceline.runs import policies
    from paceline.runs.export import write_onnx

    return write_onnx(policies.find(run, seed, which, algorithm, encoder, memory).acting_with(policy), path)


@convert_exit_to_error()
def collect(source: Run | FilePath, env: Any = None, *, progress: bool = True, **settings: Any) -> dict[str, Any]:
    """Record a dataset, and describe it.

    Args:
        source: A run or its folder, "random" or "scripted".
        env: Where to play; by default the run's env.
        progress: Whether to say what it does on standard error.
        **settings: `episodes`; `out`, a .h5, .hdf5 or .npz file or "minari:ID"; `episode_seed`. Unless scripted,
            `min_return`, `successful`, `max_attempts` and `max_length`. For a run, `which`, `seed`, `greedy`, `policy`,
            and your own `algorithm`, `encoder` or `memory`.
    """
    from paceline.display.progress import Display
    from paceline.runs import collection

    with Display(quiet=not progress) as display:
        return collection.collect(source, settings | ({} if env is None else {"env": env}), display.say)


@convert_exit_to_error()
def show(algorithm: Any = None, env: Any = None, *, config: FilePath | None = None, **settings: Any) -> dict[str, Any]:
    """What `train` would use, given the same arguments: each setting's value, origin and meaning.

    Given a dataset in place of the algorithm, its size, returns and arrays.
    """
    from paceline.launch import preview, request

    if preview.is_data(algorithm):
        return preview.dataset(algorithm, env, settings)
    return preview.settings(request.read(algorithm, env, config, settings)[1])


def available(kind: str = "algorithms") -> list[dict[str, Any]]:
    """The "algorithms" or the "envs" that there are; the `list` command."""
    if kind == "algorithms":
        return [
            {"name": name, "actions": list(each.actions), "summary": each.summary, "from_data": each.from_data}
            for name, each in ALGORITHMS.items()
        ]
    if kind != "envs":
        hint = did_you_mean(kind, ["algorithms", "envs"], "Ask for algorithms or envs.")
        raise InputError(f"There is no list of {kind}. {hint}")
    from paceline.envs import catalog
    from paceline.training.placement import prepare_jax

    prepare_jax()
    return catalog.list_envs()
