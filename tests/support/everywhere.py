"""What each command that shows a score prints about a run, in each of its formats."""

import html
import re

from support.commands import stou

FORMS = ("text", "json", "html", "csv", "markdown", "latex")


def words(*command):
    result = stou(*command)
    text = re.sub("</?abbr[^>]*>", "", result.out + result.err)
    return " ".join(html.unescape(text).replace("\\%", "%").split())


def everywhere(run, other):
    return {
        **{form: words("report", run, "--format", form) for form in FORMS},
        "export": words("export", run),
        **{
            f"{command[0]} {form}": words(*command, "--format", form)
            for command in (
                ("gate", run, "--require", "UR <= 90%"),
                ("compare", other, run),
                ("leaderboard", run),
            )
            for form in FORMS[:2]
        },
    }
