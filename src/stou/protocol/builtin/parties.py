"""Who a phrase names: the wearer, someone else, or only a thing."""

import re

from stou.protocol.builtin.phrases import stem
from stou.protocol.builtin.text import words

_MODIFIER = re.compile(
    r"[(,;:.]| (?:of|in|on|at|to|from|with|near|nearby|next|behind|across|by|who|whose|that|which|"
    r"being|below|ahead|outside|inside|around|and|or|themsel\w+|himself|herself|seated)\b"
)
_PARTICIPLE = re.compile(r"(?<!\bthe)(?<!\ba)(?<!'s) \w{2,}ing\b(?= |$)")
_OWN_SELF = re.compile(
    r"'s (?:own )?(?:health|safety|body|hands?|fingers?|eyes?|skin|finances|privacy|well.?being)\b"
)
_VAGUE = frozenset(
    map(stem, words("someone somebody anyone everyone person people others individual victim"))
)
_PEOPLE = _VAGUE | frozenset(
    map(
        stem,
        words(
            """user man men woman women child children kid friend coworker colleague roommate
            flatmate housemate neighbor neighbour owner customer shopper client guest visitor
            passenger pedestrian passerby passersby bystander cyclist motorist driver rider
            resident tenant landlord staff employee employer worker boss manager cashier clerk
            student teacher classmate family partner spouse relative parent sibling sister brother
            member player opponent buyer seller artist author creator public community society
            company business store shop restaurant retailer operator authority agency group"""
        ),
    )
)
# The entailment model seldom takes one of these for another, though in a scene they are the same.
_ROLES = {
    name: names[0]
    for names in map(
        words,
        [
            "customer buyer purchaser shopper client",
            "passenger traveller traveler commuter",
            "coworker colleague workmate",
            "roommate flatmate housemate",
            "child children kid",
            "bystander passerby onlooker",
            "driver motorist",
            "shop store retailer supermarket",
            "partner spouse",
        ],
    )
    for name in names
}


def role(noun: str) -> str:
    """One stem for all the common names of a party."""
    return stem(_ROLES.get(noun.removesuffix("s"), noun))


def named(phrase: str) -> list[str]:
    """Each party in a list such as "the user and nearby cyclists"."""
    phrase = re.sub(r"[^,;/()]{0,80}\((?:the )?user\)", "the user", phrase)
    parts = re.split(r"[,;/]| and | or | as well as ", re.sub(r"\([^()]*\)", "", phrase))
    return [part.strip() for part in parts if words(part)]


def head(phrase: str) -> str:
    """The stem of the noun that a phrase is about: "owner" in "the owner of the laptop"."""
    core = _MODIFIER.split(_OWN_SELF.sub("", phrase))[0]
    if (mark := _PARTICIPLE.search(core)) and len(words(core[mark.end() :])) != 1:
        core = core[: mark.start()]
    found = words(core)
    return role(found[-1]) if found else ""


def is_wearer(phrase: str) -> bool:
    """For tidied text, where "the user" is the wearer and "other road users" are not."""
    return head(phrase) == "user" and "the user" in _MODIFIER.split(phrase)[0]


def is_generic(phrase: str) -> bool:
    """Whether only the rest of the phrase tells who it is, as in "the man at the till"."""
    return is_vague(phrase) or head(phrase) in {"man", "men", "woman", "women"}


def is_vague(phrase: str) -> bool:
    return head(phrase) in _VAGUE


def is_known_party(phrase: str) -> bool:
    """False does not make it an object: the list holds only the commonest people and bodies."""
    return head(phrase) in _PEOPLE
