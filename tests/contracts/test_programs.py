"""What makes the loop fast, read off its programs rather than timed. The timings are in benchmarks/."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import jax
import probes
import pytest
from cases import LOOPS, Case, forced_placement, in_turn, over

from paceline.training.placement import size_in_bytes


class Wide(probes.Coin):
    """Observations large enough to be stored once."""

    def observe(self, xp, start, time):
        return xp.ones(100) * start


def lowered(trainer):
    return {name: code.as_text() for name, code, _ in trainer.driver.lowered()}


@pytest.fixture(scope="module")
def usual_compiler():
    """A process without the suite's flags, which change what XLA does in place."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, XLA_FLAGS=""):
            assert pool.submit(os.getenv, "XLA_FLAGS").result() == ""
        yield pool


def memory_beside_the_state(case, probe, vmapped):
    """The most that a training program takes, as a share of one seed's ring."""
    with forced_placement(vmapped):
        driver = case.trainer(probe, seeds=4, buffer_size=1_000_000).driver
    wanted = ((code, options) for name, code, options in driver.lowered() if name == "train")
    code, options = next(wanted)
    memory = code.compile(options).memory_analysis()
    beside = memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return beside / size_in_bytes(jax.eval_shape(driver.loop.experience.init))


@pytest.mark.xdist_group("usual-compiler")
@over(sorted({case for case in (*LOOPS, *in_turn()[-2:]) if case.off_policy}))
@pytest.mark.parametrize(("probe", "vmapped"), [(probes.Coin(), False), (Wide(), True)], ids=["small", "wide-vmapped"])
def test_the_ring_is_never_copied(case, probe, vmapped, usual_compiler):
    assert usual_compiler.submit(memory_beside_the_state, case, probe, vmapped).result() < 0.01


@over(in_turn())
def test_the_loop_carries_no_more_arrays_for_a_deeper_network(case):
    shallow, deep = (case.trainer(hidden=hidden).driver.state_shapes for hidden in ([8], [8] * 5))
    assert len(jax.tree.leaves(shallow)) == len(jax.tree.leaves(deep))


@over(in_turn())
def test_seed_learning_rate_and_budget_are_not_baked_into_programs(case):
    assert lowered(case.trainer()) == lowered(case.trainer(seed=5, lr=0.123, discount=0.5, steps=10**9))


@over(LOOPS)
def test_later_chunks_compile_nothing_and_keep_nothing(case, caplog):
    with case.started(steps=800, eval_every=100, log_every=50) as trainer, jax.log_compiles():
        rounds = trainer.rounds()
        caplog.clear()
        sizes = [size_in_bytes(jax.live_arrays()) for reports in rounds if any(report.agent for report in reports)]
        assert not caplog.records
        jax.jit(lambda: 0)()
        assert caplog.records, "a compilation would have been noticed"
    assert len(sizes) == 9 and max(sizes[2:]) <= sizes[1]


def test_ring_is_no_larger_than_its_raw_rows_and_a_tenth():
    ring = Case("dqn", "compiled", "discrete").trainer(Wide(), buffer_size=100_000).driver.state_shapes.ring
    assert size_in_bytes(ring) <= 1.1 * 100_000 * (100 * 4 + 4 + 4 + 2)


@over(in_turn())
def test_bfloat16_is_for_updates_and_not_for_the_state_or_for_acting(case):
    trainer = case.trainer(hidden=[64, 64], precision="bfloat16")
    assert {name[:5] for name, code in lowered(trainer).items() if "xbf16>" in code} in ({"train"}, {"train", "study"})
    assert "bfloat16" not in str(trainer.driver.state_shapes)
