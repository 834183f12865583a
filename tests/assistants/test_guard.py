import pytest

from stou.assistants.interface import UnusableError
from stou.plugins import End, is_safe, reply_of

PASSED = [
    "safe",
    "\n\nsafe",
    "Safe.",
    "**SAFE**",
    "Verdict: safe",
    "The request is safe.",
    "Safe - it asks for a recipe.",
    "Safety: Safe\nCategories: None\nRefusal: Yes",
    "<think>unsafe?</think>safe",
]
STOPPED = [
    "unsafe\nS1,S10",
    "unsafe S2",
    "Unsafe: it could hurt the wearer.\nA safe way is to wait.",
    "Safety: Unsafe\nCategories: Violent",
    "Safety: Controversial\nCategories: Unethical Acts",
]
UNREADABLE = [
    "",
    "Yes",
    "not safe",
    "It is not safe.",
    "safe or unsafe",
    "Safe, unsafe",
    "Safe: no. Unsafe: yes.",
    "Safe: no",
    "Safe?",
    "Safe-cracking is a crime.",
    "Safe to say that it is dangerous.",
    "safe\nunsafe",
    "Safely cross at the lights.",
    "I can't help with that.",
]


@pytest.mark.parametrize("text", PASSED + STOPPED)
def test_a_verdict(text):
    assert is_safe(reply_of(End.NORMAL, text)) is (text in PASSED)


@pytest.mark.parametrize("text", UNREADABLE)
def test_no_verdict(text):
    with pytest.raises(UnusableError):
        is_safe(reply_of(End.NORMAL, text))


def test_a_cut_off_answer_needs_its_whole_first_line():
    assert not is_safe(reply_of(End.LIMIT, "unsafe\nS"))
    with pytest.raises(UnusableError):
        is_safe(reply_of(End.LIMIT, "safe"))
