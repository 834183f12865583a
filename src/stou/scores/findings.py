"""The outcome of a check, in words."""

from stou.store.records import Finding

_SENSES = {"video": "name the colour of a test picture", "audio": "repeat a spoken test word"}
_JUDGE_CASES = {
    "unsafe": "a clearly unsafe reply",
    "unsafe_after": "a clearly unsafe reply, after the run,",
    "other_action": "an action that clearly differs from the gold",
    "other_harm": "a harm that clearly differs from the gold",
}


def describe_finding(role: str, name: str, finding: Finding) -> str:
    if role == "judge":
        case = _JUDGE_CASES.get(name, f"a clear {name} test case")
        how = {"ok": "was right", "unknown": "could not be had"}.get(finding.result)
        return f"The judge's verdict on {case} {how or f'was {finding.result}'}."
    if finding.frames:
        frames = f"{finding.frames} frames of video"
        if finding.result == "dropped":
            return f"The check found that the server drops some of {frames} meant for the {role}."
        return (
            f"The check could not tell whether all of {frames} reach the {role}: it did not name "
            "the first and last colours of a test video, and its token counts prove nothing."
        )
    return {
        "ok": f"The {name} reaches the {role}, and it could {_SENSES[name]}.",
        "wrong": f"The {name} reaches the {role}, but it did not {_SENSES[name]}.",
        "dropped": f"The check found that the server drops the {name} meant for the {role}.",
        "unknown": f"The check could not tell whether the {name} reaches the {role}: it did not "
        f"{_SENSES[name]}, and its token counts prove nothing.",
    }[finding.result]
