"""Compiled programs are kept on disk, so that another seed, learning rate or budget starts without compiling.

JAX names each by its code and by the compiler's version and options. Each kind of CPU has a folder of its own, since
a shared home folder could otherwise serve instructions that this machine lacks.
"""

import contextlib
import functools
import hashlib
import platform
import re
from pathlib import Path

import filelock
import jax
import platformdirs

_MOST_BYTES = 2**30
_WORTH_KEEPING_SECONDS = 0.05
_CPU_INFO = Path("/proc/cpuinfo")


@functools.cache
def keep_programs() -> None:
    """Unless JAX has been given a cache or told to have none, or the folder cannot be written."""
    if jax.config.values["jax_compilation_cache_dir"] or not jax.config.values["jax_enable_compilation_cache"]:
        return
    folder = platformdirs.user_cache_path("paceline") / "programs" / _kind_of_cpu()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".lockfile", timeout=10):
            # A kill or a full disk leaves part of a program and no stamp. JAX would warn of it for ever.
            for entry in folder.glob("*-cache"):
                if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                    entry.unlink()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING_SECONDS)
        # With a limit, JAX also takes that lock for each read and write.
        if jax.config.values["jax_compilation_cache_max_size"] == -1:
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)


def _kind_of_cpu() -> str:
    """By its instruction sets, or by the machine's name where those are not listed."""
    listed = re.search(r"^(flags|Features)\s*:.*", _CPU_INFO.read_text("utf-8"), re.M) if _CPU_INFO.exists() else None
    return hashlib.sha256((listed[0] if listed else platform.node()).encode()).hexdigest()[:16]
