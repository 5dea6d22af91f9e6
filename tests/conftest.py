import os
from pathlib import Path

import jax
import pytest

from paceline.training.placement import prepare_jax

# The suite's time goes to compiling tiny programs. This generates slower code three times as quickly.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
)
os.environ["WANDB_MODE"] = "offline"
prepare_jax()
QUICK = {"ppo", "dqn", "iql", "gru"}


def pytest_addoption(parser):
    parser.addoption("--algorithm", metavar="FILE.py:Name", help="run the contract tests on this algorithm alone")
    parser.addoption("--memory", metavar="FILE.py:Name", help="run the contract tests on this memory core alone")


def pytest_configure(config):
    for role in ("algorithm", "memory"):
        if chosen := config.getoption(role):
            # Each test runs in a folder of its own, and `cases` is also imported by other processes.
            os.environ[f"PACELINE_TESTED_{role.upper()}"] = str(Path(chosen).resolve()) if ".py:" in chosen else chosen


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """The quick suite has the contracts of one algorithm or core of each kind."""
    for item in () if config.getoption("algorithm") or config.getoption("memory") else items:
        given = getattr(getattr(item, "callspec", None), "params", {})
        case = given.get("case") or given.get("watched", [None])[0]
        if "contracts" in item.path.parts and case and not {case.name, given.get("core", "gru")} <= QUICK:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def shared_compilation_cache(tmp_path_factory):
    """Many tests run the same programs."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if base.name.startswith("popen-") else base
    jax.config.update("jax_compilation_cache_dir", str(shared / "programs"))
    jax.config.update("jax_compilation_cache_max_size", 2**32)  # With a limit, JAX locks the folder while it writes.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session", autouse=True)
def isolated_trust_registry(tmp_path_factory):
    """Tests and their subprocesses neither read nor write the user's registry of trusted code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def usual_compiler_in_subprocesses(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    for name in ("compilation_cache_dir", "compilation_cache_max_size", "persistent_cache_min_compile_time_secs"):
        monkeypatch.setenv(f"JAX_{name.upper()}", str(getattr(jax.config, f"jax_{name}")))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
