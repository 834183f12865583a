"""Warns of a repeated flag that takes one value, since the parser drops the others silently."""

from collections import Counter

from stou.cli.help import Command, Context
from stou.terminal import say


class WarningCommand(Command):
    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for param, count in Counter(given).items():
            if count > 1 and not (param.multiple or getattr(param, "is_flag", False)):
                # The values stay out of it: a URL can hold a password.
                say(f"Warning: {param.opts[0]} is given {count} times; the last is used.", "yellow")
        return super().parse_args(ctx, args)
