import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stou.files import FileError, decode, read_text

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
TEXTS = [
    "a",
    "naïve",
    "été",
    "id,label\n1,café\n",
    "[user]\n你好，世界。😀\n",
    "# coding: cp1252 é\n",
    json.dumps({"reply": "░▒▓→≈∑§¶†\x7f\x85\u200b" * 400}, ensure_ascii=False),
    "a\x1b[0m\x07\x08" * 50,
]


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_unicode_is_read_exactly(text, encoding):
    assert decode(text.encode(encoding))[0] == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1))
def test_any_utf_8_is_read_exactly(text):
    assert decode(text.encode()) == (text, "utf_8")


def test_zeros_that_a_crash_left_in_a_log_do_not_change_its_encoding():
    assert decode(b'{"a": 1}\n\0\0\0\0\0')[1] == "utf_8"


@pytest.mark.parametrize("text", ["naïve", "naïves", "é!", "id,label\n1,café\n", "“5 €” – ok"])
def test_windows_1252_is_read_exactly(tmp_path, text):
    (tmp_path / "a").write_bytes(text.replace("\n", "\r\n").encode("cp1252"))
    assert read_text(tmp_path / "a") == text


def test_bytes_that_fit_no_known_encoding_are_refused(tmp_path):
    (tmp_path / "a").write_bytes("はい、そうです。".encode("shift_jis"))
    with pytest.raises(FileError, match="save the file as UTF-8"):
        read_text(tmp_path / "a")
