"""What makes a command start soon: kept programs, and imports that are put off."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from paceline.envs.deferring import import_without
from paceline.training import cache

COMPILE = """
import jax
from paceline.training import cache
cache._WORTH_KEEPING_SECONDS = 0
cache.keep_programs()
jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_hits") and print("hit"))
print(jax.jit(lambda x: 2 * x)(21))
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if "COMPILATION_CACHE" in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def python(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_program_is_kept_and_one_cut_short_is_replaced(home):
    assert python(COMPILE) == ["42"]
    (entry,), (stamp,) = home.rglob("*-cache"), home.rglob("*-atime")
    entry.write_bytes(entry.read_bytes()[:100])
    stamp.unlink()
    assert [python(COMPILE), python(COMPILE)] == [["42"], ["hit", "42"]]


@pytest.mark.slow
def test_the_cache_keeps_to_its_limit_among_processes_that_share_it(home):
    many = COMPILE.replace("cache.keep", "cache._MOST_BYTES = 20_000; cache.keep")
    many += "assert [jax.jit(lambda x: i * x)(3) for i in range(30)] == [*range(0, 90, 3)]"
    together = [subprocess.Popen([sys.executable, "-c", many], stderr=subprocess.PIPE) for _ in range(3)]
    assert [(each.communicate()[1], each.returncode) for each in together] == [(b"", 0)] * 3
    assert 10_000 < sum(entry.stat().st_size for entry in home.rglob("*-cache")) <= 20_000


@pytest.mark.slow
def test_the_cache_is_left_out_if_it_is_unwanted_or_cannot_be_made(home):
    assert python(COMPILE, JAX_ENABLE_COMPILATION_CACHE="false") == ["42"]
    assert python(COMPILE, JAX_COMPILATION_CACHE_DIR="mine") == ["42"]
    assert not home.exists()
    home.touch()
    assert python(COMPILE) == ["42"]


@pytest.mark.slow
def test_a_second_run_with_other_numbers_compiles_nothing(home):
    train = """
import jax, paceline
jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_misses") and print("miss"))
paceline.train("dqn", "CartPole-v1", progress=False, warmup_steps=100, {})
"""
    keep_all = "from paceline.training import cache; cache._WORTH_KEEPING_SECONDS = 0"
    assert len(python(keep_all + train.format("steps=200"))) > 3
    assert python(keep_all + train.format("steps=300, seed=5, lr=0.01")) == []


def test_cpus_with_other_instructions_do_not_share_programs(tmp_path, monkeypatch):
    def kind(flags, speed):
        (tmp_path / "cpuinfo").write_text(f"cpu MHz\t\t: {speed}\nflags\t\t: {flags}\n")
        return cache._kind_of_cpu()

    monkeypatch.setattr(cache, "_CPU_INFO", tmp_path / "cpuinfo")
    assert kind("sse avx2", 3000) == kind("sse avx2", 2000) != kind("sse avx2 avx512f", 3000)


def test_training_on_gymnax_does_not_wait_for_plotting_libraries():
    code = """
import sys, paceline
paceline.show("ppo", "CartPole-v1")
print(*{"matplotlib", "seaborn", "pandas", "gymnax"} & {*sys.modules})
"""
    assert python(code, JAX_ENABLE_COMPILATION_CACHE="false") == ["gymnax"]


@pytest.mark.parametrize("at_once", [False, True])
def test_a_library_still_gets_the_imports_that_were_put_off(at_once, monkeypatch):
    heavy, library = f"heavy_{at_once}", f"library_{at_once}"
    Path(heavy).mkdir()
    Path(heavy, "__init__.py").touch()
    Path(heavy, "plot.py").write_text("answer = 42")
    use = "ask()" if at_once else ""
    Path(f"{library}.py").write_text(f"import {heavy}.plot as plot\ndef ask(): return plot.answer\n{use}")
    monkeypatch.syspath_prepend(Path.cwd())
    imported = import_without(library, [heavy, f"{heavy}.plot"])
    assert (heavy in sys.modules) == at_once
    assert imported.ask() == 42
