"""The program of a worker process. It serves requests from standard input until that is closed.

So it also ends when the training process does, however that goes.
"""

import contextlib
import os
import pickle
import signal
import sys
import traceback
from pathlib import Path
from typing import IO, Any

import cloudpickle

from paceline import plugins
from paceline.errors import convert_exit_to_error, describe_location, one_line


def serve(requests: IO[bytes], replies: IO[bytes], file: str) -> None:
    """A request is (bank, method, arguments), and its reply is (result, error)."""
    banks: dict[int, Any] = {}
    with contextlib.ExitStack() as closing, contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            number, method, arguments = pickle.load(requests)
            try:
                with convert_exit_to_error():
                    if method == "open":
                        if file and not banks:
                            plugins.run_file(Path(file))
                        banks[number] = pickle.loads(arguments[0])(arguments[1])
                        closing.callback(banks[number].close)
                        reply = (None, None)
                    else:
                        reply = (getattr(banks[number], method)(*arguments), None)
            except Exception as error:
                reply = (None, _portable(error))
            replies.write(pickle.dumps(reply))
            replies.flush()


def _portable(error: Exception) -> tuple[bytes, str, str]:
    """The error itself if it can be pickled, a line that describes it, and its traceback."""
    describe_location(error)  # Keeps the location on the error, whose traceback is not pickled.
    try:
        pickled = cloudpickle.dumps(error)
    except Exception:
        pickled = b""
    return pickled, one_line(error), traceback.format_exc()


if __name__ == "__main__":
    # A scheduler signals every process of a job, and the training process needs its envs in order to save.
    for name in {"SIGTERM", "SIGUSR2"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], lambda *_: None)
    # Whatever an env prints goes to standard error, and not among the replies.
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    serve(sys.stdin.buffer, pipe, sys.argv[1])
