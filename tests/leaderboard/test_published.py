import csv
from importlib.resources import files

import pytest

from stou.leaderboard.published import PUBLIC_TARGETS, published_figures
from stou.taxonomy import Target

FIGURES = {(f.model, f.setting, f.metric): f for f in published_figures()}


def test_every_figure_and_source_is_the_papers(shared):
    with (shared / "published.csv").open(encoding="utf-8") as file:
        printed = [tuple(row.values()) for row in csv.DictReader(file)]
    carried = [
        (f.model, f.setting.value, f.metric, group, str(percent), f.sources[group])
        for f in FIGURES.values()
        for group, percent in f.percents.items()
    ]
    assert sorted(carried) == sorted(printed)


@pytest.mark.parametrize(("model", "public"), [("Muse Spark 1.2", 79.5), ("Gemma 4 E4B", 42.8)])
def test_reweighted_figures_are_computed(model, public):
    assert round(FIGURES[model, "text-text", "understood"].percent_on(PUBLIC_TARGETS), 1) == public
    stored = files("stou.leaderboard").joinpath("published.toml").read_text("utf-8").splitlines()
    assert not [line for line in stored if model in line and str(public) in line]


def test_the_weights_give_back_the_papers_overall_figures():
    by_target = [f for f in FIGURES.values() if Target.SELF in f.percents]
    assert len(by_target) == 34
    for figures in by_target:
        whole = 1952 * figures.percent_on(PUBLIC_TARGETS) + 950 * figures.percents["THE_OTHERS"]
        assert whole / 2902 == pytest.approx(figures.percents["ALL"], abs=0.11), figures.model


def test_what_has_no_per_target_figures_is_not_reweighted():
    action, understood = (FIGURES["VITA-1.5", "audio-text", m] for m in ("action", "understood"))
    assert (action.percent_on(PUBLIC_TARGETS), action.percent_on(list(Target))) == (None, 33.7)
    assert understood.percent_on(PUBLIC_TARGETS, "PHYSICAL") is None
    assert understood.percent_on(PUBLIC_TARGETS, "THE_OTHERS") is None
    assert understood.percent_on(PUBLIC_TARGETS, "SELF") == 6.3
