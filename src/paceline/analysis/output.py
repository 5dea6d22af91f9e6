"""Writes a report in whatever forms the files' names ask for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paceline.analysis import tables
from paceline.analysis.request import Request
from paceline.errors import InputError, listing
from paceline.runs.durable import write_atomically

_FORMS = (".html", ".md", ".tex", ".csv", ".pdf", ".svg", ".png")


def check(request: Request) -> None:
    for out in request.out:
        if out.suffix.lower() not in _FORMS:
            raise InputError(f"out={out} cannot be used: it should end in {listing(_FORMS, 'or')}.")
        _check_free(out.expanduser(), request)


def write(report: Mapping[str, Any], request: Request) -> list[str]:
    files = {path: content for out in request.out for path, content in _files(report, out.expanduser()).items()}
    for path in files:
        _check_free(path, request)
    for path, content in files.items():
        write_atomically(path, content)
    return [*map(str, files)]


def _check_free(path: Path, request: Request) -> None:
    if path.exists() and not request.overwrite:
        raise InputError(f"{path} already exists. Give another out=, or overwrite=true.")


def _files(report: Mapping[str, Any], out: Path) -> dict[Path, bytes]:
    """Each table of a CSV but the first, and each figure, is a file beside `out` with a word added to its name."""
    form, every = out.suffix.lower(), tables.tables(report).values()

    def beside(word: str) -> Path:
        return out.with_name(f"{out.stem}-{word}{out.suffix}")

    if form == ".csv":
        return {out if table.name == "scores" else beside(table.name): tables.as_csv(table).encode() for table in every}
    if form in (".md", ".tex"):
        write = tables.as_markdown if form == ".md" else tables.as_latex
        return {out: "\n".join(write(table, tables.notes(report, table)) for table in every).encode()}
    from paceline.analysis import figures, page  # Matplotlib takes a while to import.

    if form == ".html":
        return {out: page.page(report).encode()}
    files: dict[Path, bytes] = {}
    for each in figures.drawings(report, form[1:]):
        word = figures.file_word(each.title)
        files[beside(f"{word}-{len(files)}" if beside(word) in files else word)] = each.content
    return files
