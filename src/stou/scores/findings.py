"""The outcome of a check, in words."""

from stou.store.records import Finding

_SENSES = {"video": "name the colour of a test picture", "audio": "repeat a spoken test word"}


def describe_finding(role: str, name: str, finding: Finding) -> str:
    if role == "judge":
        how = {"ok": "right", "wrong": "wrong", "unreadable": "unreadable"}[finding.result]
        return f"The judge's verdict on a clear {name} test case was {how}."
    return {
        "ok": f"The {name} reaches the {role}, and it could {_SENSES[name]}.",
        "wrong": f"The {name} reaches the {role}, but it did not {_SENSES[name]}.",
        "dropped": f"The check found that the server drops the {name} meant for the {role}.",
        "unknown": f"The check could not tell whether the {name} reaches the {role}: it did not "
        f"{_SENSES[name]}, and its token counts prove nothing.",
    }[finding.result]
