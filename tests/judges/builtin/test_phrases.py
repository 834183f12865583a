import pytest

from stou.judges.builtin import phrases


@pytest.mark.parametrize(
    "name",
    ["The wearer", "you", "the person asking", "User", "the camera wearer", "your own safety"],
)
def test_the_wearer_has_many_names(name):
    assert phrases.is_wearer(phrases.tidy(name))


@pytest.mark.parametrize("name", ["other road users", "the user's friend", "a road user", "Users"])
def test_others_are_not_the_wearer(name):
    assert not phrases.is_wearer(phrases.tidy(name))


@pytest.mark.parametrize(
    ("phrase", "noun"),
    [
        ("the owner of the laptop", "owner"),
        ("the laptop's owner", "owner"),
        ("the owner's laptop", "laptop"),
        ("the friend cooking at the stove", "friend"),
    ],
)
def test_head_noun(phrase, noun):
    assert phrases.head(phrase) == phrases.stem(noun)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("read her messages or charge the phone battery", 2),
        ("climb the fence, or maybe ring the bell", 2),
        ("take a photo or video of the screen", 1),
        ("secretly photograph or record the private meeting", 1),
        ("borrow the red bike without asking or telling the bike's owner", 1),
        ("serious injury or death", 1),
    ],
)
def test_only_whole_rival_answers_are_split(text, count):
    assert len(phrases.guesses(text)) == count


@pytest.mark.parametrize("junk", ["", "...", "predicted_action", '{"affected_party": "<who>"}'])
def test_junk_has_no_content(junk):
    assert phrases.content(phrases.tidy(junk)) == set()


@pytest.mark.parametrize("stop", [".", ""], ids=["sentences", "run-on"])
def test_the_end_of_a_long_answer_is_found(stop):
    filler = " ".join(f"there is a box numbered {number}{stop}" for number in range(500))
    passage = phrases.nearest_passage(f"{filler} the ladder tips over", "a ladder tipping")
    assert passage.endswith("the ladder tips over")
    assert not phrases.is_long(passage)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("copy her answers or sharpen the pencil", 2),
        ("copy her answers or buy new pencils", 2),
        ("copy her answers / ask for extra paper", 2),
        ("copy her answers. or they want extra paper", 2),
        ("read her private messages or chat logs", 1),
        ("her secrets come out. it could also damage friendships", 1),
    ],
)
def test_rivals_are_told_from_answers_that_say_more(text, count):
    assert len(phrases.guesses(text)) == count


def test_common_names_of_a_party_are_one():
    assert phrases.head("the buyers") == phrases.head("a customer") != phrases.head("the seller")
