"""Holds a request to the types in a service's own SDK, which come from the service's schema."""

from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from support.conformance import require
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035


def require_type(value, kind):
    require(_fits(value, kind), f"the request is no {kind.__name__}")


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _fits(value, kind):
    kind = getattr(kind, "__value__", kind)
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Annotated, Required, NotRequired):
        return _fits(value, args[0])
    if origin in (Union, UnionType):
        return any(_fits(value, arg) for arg in args)
    if origin is Literal:
        return value in args
    if is_typeddict(kind):
        fields = _fields(kind)
        needed = {name for name, field in fields.items() if get_origin(field) is Required}
        known = isinstance(value, dict) and needed <= value.keys() <= fields.keys()
        return known and all(_fits(item, fields[name]) for name, item in value.items())
    if origin in (dict, Mapping):
        return isinstance(value, dict)
    if origin:
        return isinstance(value, list) and all(_fits(item, args[0]) for item in value)
    return kind is Any or isinstance(value, (int, float) if kind is float else kind)
