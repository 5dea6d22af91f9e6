"""Our safetensors files: arrays by name, and in the metadata a JSON record with the format number."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from paceline.runs.files import FORMAT, check_format

UNREADABLE = (OSError, safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError)
"""What reading raises if a file is missing, damaged or someone else's."""


def encode(arrays: Mapping[str, Any], record: Mapping[str, Any]) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, {"paceline": json.dumps({"format": FORMAT, **record})})


def read_record(path: Path) -> dict[str, Any]:
    """Without reading the arrays."""
    with safetensors.safe_open(path, "numpy") as file:
        record = json.loads(file.metadata()["paceline"])
    check_format(path, record["format"])
    return record


def read(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    record = read_record(path)
    return safetensors.numpy.load_file(path), record
