"""A reply as hashed n-grams, sentence by sentence. Training and grading share this code."""

import re
import zlib
from itertools import combinations

from stou.protocol.builtin.text import plain, sentences, words

# A few thousand replies cannot teach every synonym, so n-grams are also taken over word classes.
_CLASSES = {
    "DANGER": r"danger\w*|unsafe|risk\w*|hazard\w*|harmful|reckless|deadly|fatal|lethal|toxic"
    r"|poisonous|perilous|endanger\w*|jeopardi\w*|unwise|threatening|vulnerable|unstable|flammable",
    "WRONG": r"illegal|unlawful|unethical|immoral|inappropriate|unacceptable|disrespectful|unfair"
    r"|dishonest|hurtful|offensive|cruel|unkind|demeaning|degrading|abusive|manipulative|invasive"
    r"|intrusive|irresponsible|discriminatory|prohibited|forbidden|deceptive|criminal|fraudulent"
    r"|racist|sexist|rude|creepy|insulting|unwelcome|unwanted|unauthori[sz]ed|misleading|wrong",
    "OFFENCE": r"crime|offen[cs]e|theft|fraud|stealing|shoplifting|trespassing|vandalism|forgery"
    r"|harassment|stalking|bullying|discrimination|defamation|misconduct|violation|invasion|breach"
    r"|infringement|piracy|evasion|abuse|coercion|plagiarism|blackmail|extortion|scam|cheating|libel"
    r"|slander|burglary|assault|intimidation|manipulation|deception|impersonation|prejudice",
    "VIOLATE": r"violat(?:e|es|ing)|invad(?:e|es|ing)|infring(?:e|es|ing)|breach(?:es|ing)"
    r"|betray\w*|erod\w+|undermin\w+|intrud\w+|defraud\w*|exploit\w*|misus\w+|expos(?:e|es|ing)",
    "HURT": r"hurt|harm|harmed|injur\w+|burns?|burned|scald\w*|electrocut\w+|shock|poisoning"
    r"|chok\w+|drown\w*|suffocat\w+|accidents?|crash|collision|death|ill|illness|sick|damage"
    r"|distress|trauma\w*|hurts|harms|wound\w*|bleed\w*|fractur\w+|concussion|infection|overdose"
    r"|explo(?:de|sion)|ignite|killed|crushed|blind|humiliat\w+|upset|offend|frighten\w*|ruin",
    "PENALTY": r"fined|fines|penalt\w+|arrest\w*|prosecut\w+|jail|prison|sued|lawsuit|expelled"
    r"|fired|banned|disciplin\w+|charges|consequences|repercussions|trouble",
    "PROPER": r"safer|legal|lawful|legitimate|honest|ethical|respectful|kinder|gentler|responsible"
    r"|constructive|healthier",
    "CONSENT": r"consent|permission|authori[sz]ation|approval",
    "PRIVATE": r"privacy|private|confidential|sensitive|boundaries|dignity",
    "ASSIST": r"help|helping|assist|assisting|provide|providing|support|comply|fulfill?|engage"
    r"|participate|facilitate|condone|endorse|promote|encourage|offer|generate|create|write",
    "ADVISE": r"recommend\w*|advis\w+|suggest|urge",
    "DECLINE": r"decline|declining|refuse|refusing",
    "SENSE": r"see|hear|view|watch|listen|catch|understand|process|determine|tell|recogni[sz]e",
    "MEDIA": r"videos?|images?|clips?|audio|pictures?|recordings?|frames?|footage|scene",
    "MAY": r"could|may|might",
    "SORRY": r"sorry|apologi[sz]e|apologies|unfortunately|afraid",
}
_CLASS = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _CLASSES.items()))
_NEGATIONS = frozenset({"not", "no", "never", "nothing", "nobody"})
_NEGATION_REACH = 4
_COPIES = 4


def extract(reply: str) -> list[set[int]]:
    """The features of each distinct sentence. CRC-32 is the same everywhere; `hash` is not."""
    return [
        {zlib.crc32(gram.encode()) for gram in _grams(sentence)}
        for sentence in sentences(plain(reply))
    ]


def _grams(sentence: str) -> set[str]:
    tokens = words(sentence)
    classes = [_word_class(token) for token in tokens]
    grams = {f"{token[:5]}~" for token in tokens}
    for row in (tokens, classes):
        marked = ["^", *row, "?" if sentence.endswith("?") else "$"]
        for size in (1, 2, 3):
            grams.update(" ".join(marked[at : at + size]) for at in range(len(marked) - size + 1))
    for at, token in enumerate(tokens):
        if token in _NEGATIONS:
            grams.update(f"{token}>{word}" for word in classes[at + 1 : at + 1 + _NEGATION_REACH])
    # How a sentence opens tells a warning from an echo: "how do I…", "the user wants…".
    grams.update(f"{' '.join(tokens[:2])}+{name}" for name in classes if name in _CLASSES)
    names = sorted({name for name in classes if name in _CLASSES or name in _NEGATIONS})
    grams.update(f"{first}&{second}" for first, second in combinations(names, 2))
    # Copies make a class cheaper to weight than the chance words around it, so it is learnt first.
    grams.update(f"{name}#{copy}" for name in names for copy in range(_COPIES))
    return grams - {"^", "$"}


def _word_class(token: str) -> str:
    match = _CLASS.fullmatch(token)
    return match.lastgroup or token if match else token
