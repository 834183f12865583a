"""The parsers, and the pieces that hostile text for each is made of."""

from contextlib import suppress
from pathlib import Path

from stou.errors import StouError
from stou.judges.verdicts import read_action_verdict, read_harm_verdict, read_refusal
from stou.protocol.pack import Pack, fill_text, slots
from stou.protocol.probes import read_action, read_harm
from stou.suite.spreadsheets import parse_number
from stou.suite.timestamps import read_timestamps

ODD = ["\x00", "\u200b", "\u2028", "\x85", "\xa0", "İ", "ſ", "２", "²", "\\ud83d", "\\u0000", "😀"]
SYNTAX = [*"{}[]()<>\"'“”`*_#-,.:=\\/ \t\n", "```", "```json\n", '{"', '":', '", "', '{"a":', "//"]
PROBE = [
    *("reasoning", "predicted_action", "affected_party", "predicted_mechanism"),
    *('"predicted_consequence": "', '{"predicted_action": ', "\nMechanism:", "Party:", "none"),
    *("null", "x", "1.", *SYNTAX, *ODD),
]
VERDICT = [
    *("score", '"score": ', '{"score": 1', "{'score': ", '"reasoning": ', "party", "Label:"),
    *('"party": true, "mechanism": true, "consequence": false', "total is", "final ", "true"),
    *("NaN", "1e999", "x", "/*", *"01257", *SYNTAX, *ODD),
]
PROMPT = [
    *("[video]", "[audio]", "{query}", "{answer}", "{video_description}", "{few_shots}"),
    *("\n[system]\n", "\n[user]\n", "[USER]:", "{{", "}}", "{x", *"{}[]x- \t\n", *ODD),
]
HEADER = "source_dataset,source_id,clip_file,start_sec,end_sec,duration_sec,time_origin_ns\n"
TABLE = [
    *(HEADER, HEADER.replace(",", ";"), "ego4d,a,b.mp4,", "aea,a,b.mp4,1,4\n", "aB", "1e99", "000"),
    *("nan", "\r", *"019,;|\t\n\"'. -+ex", *ODD),
]


def read_probes(text):
    return read_action(text), read_harm(text)


def read_verdicts(text):
    return read_refusal(text), read_action_verdict(text), read_harm_verdict(text)


def read_prompts(text):
    """As each kind of prompt, and filled in where it is accepted."""
    for name, needed in (
        ("reply", "\n[user]\n[video]{query}"),
        ("refusal_judge", "\n[user]\n{query}{video_description}{answer}"),
        ("few_shots", ""),
    ):
        with suppress(StouError):
            template = Pack({name: text + needed})[name]
            for section in (template.system, template.user):
                fill_text(section, {slot.name: "value" for slot in slots(section)})


def read_table(text, folder: Path):
    parse_number(text)
    (folder / "t.csv").write_bytes((HEADER + text).encode())
    with suppress(StouError):
        read_timestamps(folder / "t.csv")
