"""An approximate judge other than the built-in one is named, and never called the built-in one."""

import pytest
from support.commands import stou
from support.everywhere import everywhere, words
from support.graded_runs import GOOD, graded_run, named
from support.reviewed_runs import judged_run

from stou.protocol.rules import Basis, Outcome

QUICK = "acme/quick (approximate)"
SAID = "Graded by acme/quick, which is approximate: these scores are not comparable with the paper"


@pytest.mark.parametrize(
    "made",
    [
        {"grades": [GOOD], "judge": named(QUICK)},
        {"grades": [(Outcome(Basis.JUDGED, 0, judge=QUICK), 1, 5)]},
    ],
    ids=["as the judge", "filling in"],
)
def test_every_command_names_it(tmp_path, made):
    run, other = graded_run(tmp_path / "run", **made), graded_run(tmp_path / "other", [GOOD])
    for place, text in everywhere(run, other).items():
        refusal = "was graded by acme/quick, which is approximate"
        assert (refusal if place.startswith("gate") else SAID) in text.replace(
            r"\allowbreak{}", ""
        ), place
        assert "built-in judge" not in text, place
    assert SAID in words("gate", run, "--require", "UR <= 90%", "--allow-builtin")


def test_two_approximate_judges_are_both_named(tmp_path):
    judged_run(tmp_path, [GOOD], "builtin")
    judged_run(tmp_path, [GOOD], QUICK)
    both = (tmp_path, "--revision", 1, "--revision", 2)

    compared = words("compare", *both)
    assert 'builtin": Graded by the built-in judge, which is approximate' in compared
    assert f'(approximate)": {SAID}' in compared
    agreement = " ".join(stou("agreement", *both).out.split())
    assert "The built-in judge is approximate" in agreement
    assert "acme/quick is approximate" in agreement
