"""The console, tables and numbers that progress and results are both made of."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

MOST_ROWS = 128
CUT_OFF = "Evaluation episodes were cut off at eval_max_length. Raise it, or give the env a time limit."
_WIDTH_OF_A_FILE = 160


def console(**options: Any) -> Console:
    """Names and paths are the user's text, so nothing in them is taken for markup."""
    result = Console(markup=False, emoji=False, highlight=False, **options)
    if not result.is_terminal and not result.is_jupyter:
        result.width = max(result.width, _WIDTH_OF_A_FILE)
    return result


def table(*columns: str, right: Iterable[str] = ()) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        result.add_column(column, justify="right" if column in right else "left", overflow="fold")
    return result


def number(value: float | None) -> str:
    """
    >>> number(497.23), number(0.01234), number(None)
    ('497.2', '0.0123', '-')
    """
    if value is None:
        return "-"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
