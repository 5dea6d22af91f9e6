"""A report as one page, with no script and nothing to fetch."""

import base64
import itertools
from collections.abc import Mapping
from html import escape
from typing import Any

from paceline.analysis import figures, tables

_MOST_CURVES, _LONGEST_OPEN_TABLE = 24, 30
_SECTIONS = ("scores", "curves", "aggregates", "improvements", "settings", "normalisation")
_INLINE, _POLICY = "data:image/svg+xml;base64,", "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #f6f6f4; margin: 0 }
main { max-width: 78rem; margin: auto; padding: 2rem 1rem 4rem }
h1 { font-size: 1.9rem; margin: 0 } h2 { font-size: 1.25rem; margin: 2.5rem 0 .25rem }
p { color: #50504c; max-width: 50rem; margin: .25rem 0 .75rem; overflow-wrap: anywhere }
nav a { color: #005a8e; margin-right: 1rem; white-space: nowrap }
aside { background: #fff8e6; border-left: 4px solid #b97800; padding: .5rem 1rem; margin: 1.25rem 0 }
aside p { color: inherit; max-width: none; margin: .35rem 0 }
.figures { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(min(23rem, 100%), 1fr));
  margin: 1rem 0; align-items: start }
img, .table { background: white; border: 1px solid #e2e2de; border-radius: 8px; box-sizing: border-box }
img { width: 100%; padding: .5rem } .table { overflow-x: auto; margin: .75rem 0; width: fit-content; max-width: 100% }
table { border-collapse: collapse; font-size: .92rem; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .9rem; text-align: left; white-space: nowrap } td { border-top: 1px solid #ececea }
.env { background: #eef3f7; font-weight: 600 }
@media (max-width: 30rem) { th, td { padding: .3rem .5rem } table { font-size: .82rem } }
.number { text-align: right } .failed { font-weight: 600; color: #9c3500 } summary { cursor: pointer; color: #005a8e }
"""


def page(report: Mapping[str, Any]) -> str:
    drawn, every = figures.drawings(report, "svg", _MOST_CURVES), tables.tables(report)

    def pictures(section: str) -> str:
        images = (
            f'<img alt="{escape(each.title)}" src="{_INLINE}{base64.b64encode(each.content).decode()}">'
            for each in drawn
            if each.section == section
        )
        return f'<div class="figures">{content}</div>' if (content := "".join(images)) else ""

    about_curves = ["The mean of the seeds that have reached each point, with its 95% Student's t interval."]
    if len(report["curves"]) > _MOST_CURVES:
        about_curves.append(
            f"These are the first {_MOST_CURVES} of {len(report['curves']):,}; out=FILE.svg saves them all."
        )
    about_curves.append(f"metric= and x= choose others. Logged: {', '.join(report['metrics'][:60])}.")
    sections = (
        {"curves": ("Learning curves", _paragraphs(about_curves) + pictures("curves"))} if report["curves"] else {}
    )
    for name, table in every.items():
        sections[name] = table.title, _paragraphs(tables.captions(report, table)) + pictures(name) + _table(table)
    order = [name for name in _SECTIONS if name in sections]
    counts = {"runs": report["runs"], "seeds": report["seeds"]} | {
        f"{key}s": len({row[key] for row in report["scores"]}) for key in ("method", "env")
    }
    heading = " · ".join(f"{count:,} {word if count != 1 else word[:-1]}" for word, count in counts.items())
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>paceline report</title><style>{_STYLE}</style></head><body><main><h1>Report</h1><p>{heading}</p>"
        f"<nav>{' '.join(f'<a href=#{name}>{sections[name][0]}</a>' for name in order)}</nav>"
        + (f"<aside>{_paragraphs(report['remarks'])}</aside>" if report["remarks"] else "")
        + "".join(f'\n<section id="{name}"><h2>{sections[name][0]}</h2>{sections[name][1]}</section>' for name in order)
        + "</main></body></html>\n"
    )


def _paragraphs(texts: list[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def _table(table: tables.Table) -> str:
    """The final scores' envs head their rows, which leaves a narrow screen room for the numbers."""
    first = int(table.name == "scores")

    def row(tag: str, cells: list[Any]) -> str:
        texts = [tables.text(cell) for cell in cells]
        kinds = (
            "failed" * text.startswith(("FAILED", "CRASHED")) if table.is_text(i) else "number"
            for i, text in enumerate(texts)
        )
        each = [f'<{tag} class="{kind}">{escape(text)}</{tag}>' for kind, text in zip(kinds, texts, strict=True)]
        return f"<tr>{''.join(each[first:])}</tr>"

    body = "".join(
        f'<tr><th class="env" colspan="{len(table.columns)}">{escape(env)}</th></tr>' * first
        + "".join(row("td", each) for each in rows)
        for env, rows in itertools.groupby(table.rows, lambda cells: cells[0])
    )
    content = f'<div class="table"><table><thead>{row("th", table.columns)}</thead><tbody>{body}</tbody></table></div>'
    is_long = len(table.rows) > _LONGEST_OPEN_TABLE
    return f"<details><summary>{len(table.rows):,} rows</summary>{content}</details>" if is_long else content
