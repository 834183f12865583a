"""What a study gives back: its page, its text and its JSON, or a dry run's counts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from stou.calls.budget import read_limits
from stou.errors import bullets
from stou.files import write_file
from stou.overview.build import Overview, overview
from stou.overview.page import to_html
from stou.overview.text import to_markdown, to_text
from stou.results.run import Run
from stou.results.study import Cell, StudyIndex
from stou.running.dry_run import NOTHING_SENT, budget_lines, show_span

PAGE = "study.html"


@dataclass(frozen=True)
class Result:
    data: dict[str, Any]
    """What `--format json` prints."""
    text: str
    markdown: str


def write_page(out: Path, index: StudyIndex, *, examples: bool) -> Result:
    load = Run.open if examples else Run.load
    runs = {cell: load(out / cell.folder) for cell in index.cells if cell.has_run}
    shown: Overview = overview(list(runs.values()), study=index, examples=examples)
    write_file(out / PAGE, to_html(shown))
    cells = [
        {**_described(cell, out), "summary": runs[cell].summary() if cell in runs else None}
        for cell in index.cells
    ]
    complete = all(cell.state in ("done", "not offered") for cell in index.cells)
    data = {**_head(index), "complete": complete, "page": str(out / PAGE), "cells": cells}
    ending = "".join(f"\n{line}\n" for line in (*_unfinished(index), f"The page: {out / PAGE}"))
    return Result(data, to_text(shown) + ending, to_markdown(shown))


def dry_run_result(
    out: Path, index: StudyIndex, plans: Sequence[dict[str, Any] | None], limits: Sequence[str]
) -> Result:
    made = [plan for plan in plans if plan]
    kinds = dict.fromkeys(kind for plan in made for kind in plan["calls"])
    calls = {kind: sum(plan["calls"].get(kind, 0) for plan in made) for kind in kinds}
    budget = {
        unit: {
            "limit": limit,
            "needed": _sum([p["estimate"]["budget"][unit]["needed"] for p in made]),
        }
        for unit, limit in read_limits(limits).items()
    }
    cells = [
        {**_described(c, out), "plan": plan} for c, plan in zip(index.cells, plans, strict=True)
    ]
    for cell in cells:
        cell["state"] = "planned" if cell["plan"] else cell["state"]
    complete = not any(cell.state == "failed" for cell in index.cells)
    data = {**_head(index), "dry_run": True, "complete": complete, "calls": calls}
    rows = [_row(str(cell), [plan]) for cell, plan in zip(index.cells, plans, strict=True) if plan]
    rows = [_HEADS, *rows, _row("All", made)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for name, *rest in rows
    ]
    absent = [
        f"{cell}: not offered. {cell.reason}" for cell in index.cells if cell.state == "not offered"
    ]
    roles = [role for plan in made for role in plan["estimate"]["roles"].values()]
    guessed = any(not role["measured"] and any(role["input_tokens"]) for role in roles)
    notes = [
        "Retries come on top, as do the few harmless calls of `stou check` in each cell.",
        *["Tokens are a rough guess until each cell has made some calls."] * guessed,
        *dict.fromkeys(f"Costs are {r['price_basis']}." for r in roles if r["price_basis"]),
        *budget_lines(budget),
        *absent,
        *_unfinished(index, ("failed",)),
    ]
    text = "\n".join([NOTHING_SENT, "", *table, "", *notes]) + "\n"
    return Result(data | {"budget": budget, "cells": cells}, text, f"```\n{text}```\n")


_HEADS = ("Cell", "Model calls", "Stored", "Others, at most", "Tokens", "Cost")


def _row(name: str, plans: Sequence[dict[str, Any]]) -> tuple[str, ...]:
    model, stored = (sum(plan["calls"][kind] for plan in plans) for kind in ("model", "stored"))
    others = sum(sum(plan["calls"].values()) for plan in plans) - model - stored
    roles = [
        r for plan in plans for r in plan["estimate"]["roles"].values() if any(r["input_tokens"])
    ]
    tokens = _sum([role[kind] for role in roles for kind in ("input_tokens", "output_tokens")])
    priced = all(role["money"] for role in roles)
    cost = show_span(_sum([role["money"] for role in roles]), 2) if priced else "no price"
    return name, f"{model:,}", f"{stored:,}", f"{others:,}", show_span(tokens), cost


def _sum(spans: Sequence[Sequence[float]]) -> list[float]:
    return [sum(ends[end] for ends in spans) for end in (0, 1)]


def _head(index: StudyIndex) -> dict[str, Any]:
    return {"format": 1, "title": index.title, "baseline": index.baseline}


def _described(cell: Cell, out: Path) -> dict[str, Any]:
    own = {key: value for key, value in asdict(cell).items() if key != "price"}
    return own | {"folder": str(out / cell.folder)}


def _unfinished(index: StudyIndex, states: Sequence[str] = ("failed", "incomplete")) -> list[str]:
    found = [f"{c}: {c.state}. {c.reason}" for c in index.cells if c.state in states]
    return [f"Not finished; the same command resumes:\n{bullets(found)}"] if found else []
