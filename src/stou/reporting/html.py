"""What every HTML file of stou shares. Its security policy allows no other script and no fetch."""

import base64
import hashlib
import re
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stou.errors import plural
from stou.reporting import wording
from stou.terminal import inert
from stou.version import __version__


def asset(name: str, package: str = "stou.reporting") -> str:
    return (files(package) / "templates" / name).read_text("ascii")


def render(
    template: str, style: str, script: str = "", *, package: str = "stou.reporting", **values: Any
) -> str:
    """ASCII only, so that no pipe's encoding can alter it.

    The template is `package`'s, and may import ours. It also gets `policy`, `style` and `script`.
    """
    policy = f"default-src 'none'; style-src {_hashed(style)}; img-src data:; base-uri 'none'; "
    policy += f"script-src {_hashed(script)}; media-src data:; " if script else ""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("stou.reporting")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, Markup) else as_text(value),
    )
    templates.filters.update(
        percent=wording.rate_text,
        interval=wording.range_text,
        size=wording.size_text,
        bounds=wording.bounds_text,
        title=wording.title,
        group=wording.group_name,
        plural=plural,
        number="{:,}".format,
        commands=_commands,
    )
    templates.globals.update(values, wording=wording, VERSION=__version__)
    text = templates.get_template(template).render(
        policy=policy + "form-action 'none'", style=Markup(style), script=Markup(script)
    )
    return text.encode("ascii", "xmlcharrefreplace").decode()


def as_text(value: Any) -> Any:
    """Control characters and direction overrides are spelled out, but a line break stays one."""
    if isinstance(value, dict):
        return {key: as_text(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [as_text(part) for part in value]
    if isinstance(value, str):
        return inert(value.replace("\r\n", "\n").replace("\r", "\n"))
    return value


def _commands(text: str) -> Markup:
    """Our own sentences put commands in backticks. Their terms get a meaning to point at."""
    parts = enumerate(inert(text).split("`"))
    return Markup().join(
        Markup("<code>{}</code>").format(p) if n % 2 else _terms(p) for n, p in parts
    )


def _terms(text: str) -> Markup:
    pieces = re.split(rf"(?<![\w/-])({'|'.join(wording.TERMS)})(?=s?(?![\w/-]))", text)
    term = Markup('<abbr title="{}">{}</abbr>')
    return Markup().join(
        term.format(wording.TERMS[piece], piece) if n % 2 else piece
        for n, piece in enumerate(pieces)
    )


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
