"""The worker's side of the protocol of gpu.py: one JSON line on stdout, then wait for a line on stdin."""

import json
import sys
from typing import Any


def wait_for_turn() -> None:
    """Reports that compilation is complete, and blocks until this process has the GPU to itself."""
    _exchange_message({})


def send_result(seconds: float, returns: list[float], **details: Any) -> None:
    """Reports a run's training `seconds`, each seed's `returns` and any `details`, and blocks until the next repeat."""
    _exchange_message({"seconds": seconds, "returns": returns, **details})


def _exchange_message(message: dict[str, Any]) -> None:
    """Exits when stdin is closed."""
    print(json.dumps(message), flush=True)
    if not sys.stdin.readline():
        sys.exit()
