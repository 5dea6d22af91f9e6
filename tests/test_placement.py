import os
import types

import jax
import pytest

from paceline.training import placement
from paceline.training.placement import Lane, Placement, prepare_jax

GPU = types.SimpleNamespace(platform="gpu")


def lanes(count):
    return tuple(Lane(0, seed) for seed in range(count))


def test_an_accelerator_gets_one_vmapped_program_and_no_cpu_options():
    chosen = Placement.choose([GPU], lanes(5), python_bound=False)
    assert (chosen.groups, chosen.compiler_options(1)) == ([lanes(5)], {})


@pytest.mark.parametrize(("seeds", "used", "spare"), [(1, 1, 0), (3, 3, 0), (5, 3, 1), (7, 4, 1), (8, 4, 0)])
def test_four_devices_get_equal_shares(seeds, used, spare):
    chosen = Placement.choose([GPU] * 4, lanes(seeds), python_bound=False)
    assert (len(chosen.devices), len(chosen.lanes) - seeds) == (used, spare)


@pytest.mark.parametrize(("seeds", "threads"), [(1, 1), (3, 3), (100, 8)])
def test_seeds_spread_over_the_cores_of_a_cpu(seeds, threads, monkeypatch):
    monkeypatch.setattr(placement, "cores", lambda: 8)
    chosen = Placement.choose(jax.devices("cpu"), lanes(seeds), python_bound=False)
    assert (len(chosen.groups), chosen.threads) == (seeds, threads)


def test_flags_that_the_user_set_are_left_alone(monkeypatch):
    chosen = Placement.choose(jax.devices("cpu"), lanes(1), python_bound=False)
    assert "xla_cpu_prefer_vector_width" in chosen.compiler_options(1)
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_prefer_vector_width=256")
    assert "xla_cpu_prefer_vector_width" not in chosen.compiler_options(1)


def test_gpu_memory_is_taken_as_needed_up_to_the_fraction(monkeypatch):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    prepare_jax()
    assert generate_pjrt_gpu_plugin_options()["preallocate"] is False
    prepare_jax(0.3)
    assert generate_pjrt_gpu_plugin_options()["memory_fraction"] == 0.3
