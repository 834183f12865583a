"""What `stou voices` did, as text."""

from typing import Any

from stou.errors import bullets, plural


def render_voice(result: dict[str, Any]) -> str:
    total = plural(result["instances"], "query", "queries")
    lines = [f"Voice {result['voice']}: {total}, {plural(result['made'], 'WAV')} written now."]
    if result["withheld"]:
        withheld = plural(result["withheld"], "SEXUAL instance")
        lines.append(f"It is a child's voice, so it is not used for {withheld}.")
    if result["checked"]:
        rate = result["word_error_rate"]
        lines.append(f"Mean word error rate: {rate:.1%}, over {result['checked']:,} transcribed.")
    else:
        lines.append("Whether they can be understood was not checked.")
    if unclear := result["unclear"]:
        pairs = (
            f"{u['instance']}\n      said:  {u['query']}\n      heard: {u['transcript']}"
            for u in unclear
        )
        lines += [
            "",
            f"Hard to understand ({len(unclear):,}); listen to these:",
            bullets(pairs, 10),
        ]
    if failures := result["failures"]:
        named = (f"{failure['instance']}: {failure['message']}" for failure in failures)
        lines += ["", f"Failed ({len(failures):,}); the same command tries again:", bullets(named)]
    return "\n".join(lines) + "\n"
