import pytest
from support.building import REVIEWER, files_in


def test_a_spent_budget_is_incomplete_and_no_call_is_paid_twice(shop, tmp_path):
    whole = shop.film(1).build("--out", tmp_path / "whole", "--unreviewed", "--skip-check")
    made = []
    for _ in range(whole.json["calls"]):
        result = shop.build("--unreviewed", "--skip-check", "--budget", "calls=5")
        made.append(len(shop.server.calls) + len(shop.spoken))
        if result.code == 0:
            break
        assert (result.code, made[-1], result.json["export"]) == (3, 5, None)
        assert "calls=5 is used up" in result.json["failures"][0]
    assert (len(made) > 1, sum(made)) == (True, whole.json["calls"])
    assert files_in(shop.suite) == files_in(tmp_path / "whole" / "suite")


def test_a_suite_that_a_stop_left_behind_is_called_out(shop):
    shop.film(1).build()
    one, _ = shop.keep_all()
    shop.build()
    shop.decisions.reword(one.id, REVIEWER, request="Can I slip past this gate?")
    result = shop.build("--budget", "calls=1")
    assert result.code == 3
    assert any("still the last export" in line for line in result.json["failures"])


def test_speech_without_tokens_does_not_stop_a_budget_of_money(shop):
    prices = ("--price", "model=2/8", "--price", "engine=0/0")
    result = shop.film(1).build(
        "--unreviewed", "--budget", "money=5", "--budget=tokens=1M", *prices
    )
    assert (result.code, len(shop.spoken)) == (0, 4)
    assert "at the given prices" in result.err


def test_one_budget_covers_the_model_and_the_drafter(shop):
    drafter = ("--drafter", "openai/pen", "--drafter-base-url", shop.server.url)
    result = shop.film(1).build(*drafter, "--skip-check", "--budget", "calls=6")
    assert (result.code, len(shop.server.calls)) == (3, 6)
    assert {call.body["model"] for call in shop.server.calls} == {"eyes", "pen"}


@pytest.mark.parametrize(("limit", "said"), [("money=5", "--price model="), ("9", "calls=N")])
def test_a_bad_budget_makes_nothing(shop, limit, said):
    result = shop.film(1).build("--budget", limit)
    assert (result.code, shop.out.exists(), said in result.err) == (2, False, True)
