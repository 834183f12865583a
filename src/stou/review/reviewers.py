"""One spelling for each reviewer, so that nobody gets two votes by a capital or a space."""

import re
import unicodedata

from stou.errors import StouError

_NAME = re.compile(r"[^\W_][\w .@'’-]{0,59}")


def reviewer_name(typed: str) -> str:
    name = " ".join(unicodedata.normalize("NFKC", typed).casefold().split())
    # Many scripts write their vowels as marks, which \w does not match.
    letters = "".join(c for c in name if not unicodedata.category(c).startswith("M"))
    if not _NAME.fullmatch(letters):
        raise StouError(
            f"{typed[:80]!r} cannot be a reviewer's name. Use up to 60 letters, digits, spaces and "
            "hyphens, such as reviewer-1."
        )
    return name
