"""Jobs as Ray tasks. One whose worker dies is run again, and so carries on from its checkpoints."""

import contextlib
import importlib
import logging
import os
import warnings
from collections.abc import Generator
from typing import Any

from paceline.errors import InputError, one_line
from paceline.launch import jobs
from paceline.launch.board import Board
from paceline.launch.launchers import Ray
from paceline.launch.plan import Plan
from paceline.runs.signals import raising_signals

_LOOK_SECONDS, _PATIENCE_SECONDS = 2.0, 120.0


def launch(plan: Plan, settings: Ray, device: str, board: Board, errors: jobs.Errors) -> None:
    # Ray puts a handler of its own on SIGTERM as it starts.
    with _connected(settings.address) as ray, raising_signals(), contextlib.ExitStack() as closing:
        storage, nodes = jobs.Storage.of(plan), [node for node in ray.nodes() if node["Alive"]]
        closing.callback(storage.token.unlink, missing_ok=True)
        most = {kind: max(node["Resources"].get(kind, 0) for node in nodes) for kind in ("CPU", "GPU")}
        wants_gpu = device.startswith("gpu") or (device == "auto" and most["GPU"] > 0)
        gpus = int(wants_gpu) if settings.gpus is None else settings.gpus
        if gpus > most["GPU"] or (settings.cpus or 1) > most["CPU"]:
            shortage = f"No node has {settings.cpus or 1} CPUs and {gpus:g} GPUs."
            if settings.address is None:
                raise InputError(f"{shortage} Lower launcher.cpus or launcher.gpus, or give device=cpu.")
            board.say(f"{shortage} The runs wait until one joins.")
        _check_storage(ray, storage, [node for node in nodes if node["Resources"].get("CPU")])

        # A process for each job, since JAX keeps the devices that it first saw.
        runtime_env = {"env_vars": {} if gpus else jobs.CPU_ENVIRONMENT}
        task, pending = ray.remote(max_calls=1, max_retries=settings.retries, runtime_env=runtime_env)(_train), {}
        try:
            for job in jobs.for_cluster(plan, storage, gpus > 0, settings.cpus, max(int(most["CPU"]), 1)):
                pending[task.options(num_cpus=job.cpus, num_gpus=gpus).remote(job)] = job
            while pending:
                for done in ray.wait([*pending], num_returns=len(pending), timeout=_LOOK_SECONDS)[0]:
                    job = pending.pop(done)
                    try:
                        errors |= ray.get(done)
                    except ray.exceptions.RayError as error:
                        errors |= {run.name: one_line(error) for run in job.runs}
                    board.look_at(job.runs, errors)
                board.follow(run for job in pending.values() for run in job.runs)
        finally:
            # Those that are training get a Ctrl-C, and save.
            for each in pending:
                ray.cancel(each)
            if pending:
                ray.wait([*pending], num_returns=len(pending), timeout=_PATIENCE_SECONDS)


def _train(job: jobs.Job) -> jobs.Errors:
    return job.train()


def _check_storage(ray: Any, storage: jobs.Storage, nodes: list[dict[str, Any]]) -> None:
    on_node = importlib.import_module("ray.util.scheduling_strategies").NodeAffinitySchedulingStrategy
    task = ray.remote(num_cpus=0, max_calls=1)(lambda storage: storage.problem())
    asked = [task.options(scheduling_strategy=on_node(node["NodeID"], soft=False)).remote(storage) for node in nodes]
    try:
        problems = ray.get(asked)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise InputError(f"A node cannot run paceline ({cause}). Install the same version on every one.") from error
    if problem := next(filter(None, problems), None):
        raise InputError(problem)


@contextlib.contextmanager
def _connected(address: str | None) -> Generator[Any]:
    """To the cluster that this process has joined, the one at `address`, or a new one that only it can reach."""
    ray: Any = importlib.import_module("ray")
    if ray.is_initialized():
        yield ray
        return
    # Ray's name for "listen on loopback only", on any system. Its own processes read it from the environment.
    constants, before = importlib.import_module("ray._private.ray_constants"), dict(os.environ)
    was_open, options = constants.ENABLE_RAY_CLUSTER, {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address is None:
            os.environ.update({constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"})
            vars(constants)["ENABLE_RAY_CLUSTER"] = False
            with warnings.catch_warnings():  # Ray forks only to start its own programs, which JAX cannot know.
                warnings.filterwarnings("ignore", r"os\.fork")
                ray.init("local", include_dashboard=False, **options)
        else:
            try:
                ray.init(address, **options)
            except (ConnectionError, ValueError) as error:
                raise InputError(
                    f"Cannot join Ray at {address} ({one_line(error)}). Check launcher.address."
                ) from error
        yield ray
    finally:
        ray.shutdown()
        vars(constants)["ENABLE_RAY_CLUSTER"] = was_open
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
