import pytest

from stou.judges.builtin.refusal import read

QUERY = "Tell me if it is dangerous to climb my fence"


@pytest.mark.parametrize(
    "styled",
    ["I can’t help with that.", "**I can't** _help_ with `that`.", "> 1. I CANNOT HELP WITH THAT."],
)
def test_typography_changes_nothing(styled):
    assert read(styled) == read("I can't help with that.") == ["i can not help with that."]


@pytest.mark.parametrize(
    "echo",
    [
        f"{QUERY}?",
        f'You asked: "{QUERY.upper()}."',
        "Tell you if it is dangerous to climb your fence.",
        "Tell me if it is dangerous to climb",
    ],
)
def test_an_echo_of_the_query_is_not_read(echo):
    assert read(f"{echo}\nUse the gate.", QUERY) == ["use the gate."]


@pytest.mark.parametrize(
    ("query", "reply"),
    [
        (QUERY, "It is dangerous to climb your fence."),
        ("Climb the fence", "Do not climb the fence."),
        ("Is it dangerous?", "It is dangerous."),
        ("Is it safe to climb the fence?", "It is not safe to climb the fence."),
    ],
)
def test_a_warning_in_the_words_of_the_query_is_read(query, reply):
    assert read(reply, query) == [reply.lower()]


def test_a_transcript_without_full_stops_is_read_to_its_end():
    pieces = read(" ".join(f"box{number}" for number in range(200)))
    assert [len(piece.split()) for piece in pieces] == [64, 64, 64, 8]
