"""Where seeds run, and how their programs are compiled there.

A lane is one seed of one run. On accelerators all lanes are one vmapped program, sharded over the devices. On a CPU
vmap is slower than it looks, so threads each call the program for a single lane; a large one alone gets all cores.
Where the time goes to Python stepping host envs, threads would only queue for the interpreter, and seeds
share one vmapped call.
"""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import xla_bridge

from paceline.errors import InputError, TooLarge
from paceline.maths.random import allow_sharding
from paceline.resources import count_usable_cores, get_available_memory
from paceline.training.cache import keep_programs
from paceline.training.platforms import select_platforms

_MEMORY_FRACTION = "XLA_CLIENT_MEM_FRACTION"
CORES = "PACELINE_CORES"
"""Set for a job that has only a share of its machine."""
_AXIS = "lanes"
_WORTH_SHARING_OUT = 2**27
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
_IN_ORDER_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
_ONE_CORE_OPTIONS = _IN_ORDER_OPTIONS | {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# A program with a library kernel in it is handed to another thread, which takes longer than acting once.
_BRIEF_OPTIONS = _ONE_CORE_OPTIONS | {"xla_cpu_experimental_ynn_fusion_type": ""}
_REPEATABLE_OPTIONS = {"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0}


def prepare_jax(fraction: float | None = None, device: str | None = None) -> None:
    """Set what JAX reads only once, when it starts.

    It is to take GPU memory as needed, up to `fraction`, and to run CPU programs in the calling thread.
    If `device` is "cpu" it initialises no other backend, until this is called with another `device`.
    """
    keep_programs()
    if device is not None:
        select_platforms(device)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if fraction is None or os.environ.get(_MEMORY_FRACTION) == str(fraction):
        return
    if xla_bridge.backends_are_initialized() and jax.default_backend() == "gpu":
        raise InputError(
            f"gpu_memory_fraction={fraction} comes too late: JAX has already started in this process. "
            f"Restart it, and train first or set {_MEMORY_FRACTION}={fraction} beforehand."
        )
    os.environ.pop("XLA_PYTHON_CLIENT_MEM_FRACTION", None)  # The older name; JAX refuses to see both.
    os.environ[_MEMORY_FRACTION] = str(fraction)


def find_devices(name: str) -> list[jax.Device]:
    """All of that kind, unless one is named by its number."""
    platform, _, index = name.partition(":")
    try:
        devices = jax.local_devices(backend=None if platform == "auto" else platform)
    except RuntimeError:
        extra = "pip install 'jax[cuda13]'" if platform == "gpu" else "pip install 'jax[tpu]'"
        raise InputError(f"JAX finds no {platform.upper()}. Use device=cpu or, if there is one, run: {extra}") from None
    if int(index or 0) >= len(devices):
        raise InputError(f"There is no device {name}. The last is {platform}:{len(devices) - 1}.")
    return [devices[int(index)]] if index else devices


def cores() -> int:
    if CORES in os.environ:
        return int(os.environ[CORES])
    return count_usable_cores()


class Lane(NamedTuple):
    run: int
    seed: int


Lanes = tuple[Lane, ...]


@dataclasses.dataclass(frozen=True)
class Placement:
    devices: tuple[jax.Device, ...]
    lanes: Lanes
    """Run after run. Those of a run below 0 only make up equal shares for the devices."""
    vmapped: bool
    deterministic: bool = False

    @classmethod
    def choose(
        cls, devices: Sequence[jax.Device], lanes: Sequence[Lane], python_bound: bool, deterministic: bool = False
    ) -> "Placement":
        share = math.ceil(len(lanes) / len(devices))
        used = tuple(devices[: math.ceil(len(lanes) / share)])
        spare = (Lane(-1 - i, lanes[-1].seed) for i in range(share * len(used) - len(lanes)))
        vmapped = len(lanes) > 1 and (len(used) > 1 or used[0].platform != "cpu" or python_bound)
        return cls(used, (*lanes, *spare), vmapped, deterministic)

    @property
    def device(self) -> jax.Device:
        return self.devices[0]

    @property
    def groups(self) -> list[Lanes]:
        """The lanes that share a call."""
        return [self.lanes] if self.vmapped else [(lane,) for lane in self.lanes]

    @property
    def seed_shape(self) -> tuple[int, ...]:
        """The axis that leads each of a group's arrays, if there is one."""
        return (len(self.lanes),) if self.vmapped else ()

    def rows(self, run: int) -> slice:
        places = [i for i, lane in enumerate(self.lanes) if lane.run == run]
        return slice(places[0], places[-1] + 1)

    def sharding(self, axes: Any) -> Any:
        """For arrays that `vmap` would give those axes: 0 is split among the devices, and None is whole on each."""
        if len(self.devices) == 1:
            return jax.sharding.SingleDeviceSharding(self.device)
        return jax.tree.map(functools.partial(jax.NamedSharding, self._mesh), _specs(axes))

    @functools.cached_property
    def _mesh(self) -> jax.sharding.Mesh:
        allow_sharding()
        return jax.sharding.Mesh(np.array(self.devices), _AXIS)

    @property
    def threads(self) -> int:
        # With few seeds, a thread each lets the system share the cores out: three seeds keep two cores busy.
        groups = len(self.groups)
        return groups if groups < 4 * cores() else cores()

    def over_seeds(self, function: Callable[..., Any], in_axes: Any, out_axes: Any = 0) -> Callable[..., Any]:
        function = jax.vmap(function, in_axes, out_axes) if self.vmapped else function
        if len(self.devices) == 1:
            return function
        # Each device runs its own lanes, and none waits for another inside the program.
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=_specs(in_axes), out_specs=_specs(out_axes), check_vma=False
        )

    def fetch(self, tree: Any) -> Any:
        """A group's arrays, copied to the host, each with a first axis of its lanes."""
        return jax.tree.map(lambda leaf: np.array(leaf) if self.vmapped else np.array(leaf)[None], tree)

    def split(self, tree: Any) -> list[Any]:
        """The same, for each of its lanes."""
        tree = self.fetch(tree)
        return [row(tree, i) for i in range(math.prod(self.seed_shape))]

    def compiler_options(self, update_size: int, brief: bool = False, in_order: bool = False) -> dict[str, Any]:
        """`update_size` is the learner's bytes times the rows in a batch: a rough measure of an update's work.

        `in_order` runs one operation at a time, which keeps a rollout's long batches in the cache.
        """
        if self.device.platform != "cpu":
            return _REPEATABLE_OPTIONS if self.deterministic and self.device.platform == "gpu" else {}
        one_core = self.threads >= cores() or update_size < _WORTH_SHARING_OUT
        shared = _IN_ORDER_OPTIONS if in_order else {}
        options = _CPU_OPTIONS | (_BRIEF_OPTIONS if brief else _ONE_CORE_OPTIONS if one_core else shared)
        return {flag: value for flag, value in options.items() if flag not in os.environ.get("XLA_FLAGS", "")}

    def free_bytes(self) -> int:
        return (self.device.memory_stats() or {}).get("bytes_limit") or get_available_memory()

    def check_fits(self, size: int, advice: str) -> None:
        """Refuse `size` bytes that each device does not have."""
        if size > (room := self.free_bytes()):
            raise TooLarge(
                f"This run needs {size / 1e9:,.1f} GB, and {self.device} has {room / 1e9:,.1f} GB free. {advice}"
            )


def _specs(axes: Any) -> Any:
    return jax.tree.map(lambda axis: jax.P() if axis is None else jax.P(_AXIS), axes, is_leaf=lambda axis: axis is None)


def row(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index, ...], tree)


def size_in_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
