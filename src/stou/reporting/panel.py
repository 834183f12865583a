"""A panel's votes in words and tables, for the text and the page."""

from stou.errors import plural
from stou.results.panel import PanelSummary
from stou.tables import Column, Table, percent

_CALLS = {"reply": "replies", "action": "actions", "harm": "harms"}


def split_sentence(panel: PanelSummary) -> str:
    if not panel["tasks"]:
        return "The panel has not voted yet."
    shares = (
        f"{tally['split']:,} of {tally['n']:,} {_CALLS.get(task, f'replies in {task}')} "
        f"({percent(tally['split'] / tally['n'])})"
        for task, tally in panel["tasks"].items()
    )
    ties = sum(tally["tied"] for tally in panel["tasks"].values())
    tied = f" {plural(ties, 'call')} tied, with no grade." * bool(ties)
    return f"The panel split on {', '.join(shares)}.{tied}"


def members_table(panel: PanelSummary) -> Table:
    table = Table([Column("Members", 43, left=True), Column("outvoted", 9), Column("no vote", 9)])
    for number, member in enumerate(panel["members"], 1):
        table.add(
            f"  {number}. {member['name']}", f"{member['outvoted']:,}", f"{member['no_vote']:,}"
        )
    return table


def splits_table(panel: PanelSummary, most: int | None = None) -> Table:
    """Replies come first, since they decide UR."""
    splits = sorted(panel["splits"], key=lambda split: split["task"] != "reply")
    shown = splits[:most]
    some = f" ({len(shown):,} of {len(splits):,})" * (len(shown) < len(splits))
    heads = [Column(f"Split items{some}", 43, left=True), Column("call", 7, left=True)]
    table = Table([*heads, Column("votes", 12, left=True), Column("panel", 6)])
    for split in shown:
        repeat = f", repeat {split['repeat']}" * (split["repeat"] > 1)
        *votes, score = (
            "-" if one is None else str(one) for one in (*split["scores"], split["score"])
        )
        table.add(f"  {split['id']}{repeat}", split["task"], " ".join(votes), score)
    return table
