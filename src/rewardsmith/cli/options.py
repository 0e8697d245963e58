"""Options that several commands share."""

import ast
from pathlib import Path
from typing import Annotated, Any

import typer

from rewardsmith.core.errors import RewardsmithError

Gamma = Annotated[float, typer.Option(help="Your learner's discount.")]
Seed = Annotated[int, typer.Option(help="Fixes every random choice.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, alone on stdout.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")]
EnvArguments = Annotated[
    list[str] | None,
    typer.Option("--env-arg", metavar="NAME=VALUE", help="A keyword argument for the env. Repeatable."),
]

_JSON_WORDS = {"true": True, "false": False, "null": None}


def keyword_arguments(pairs: list[str] | None) -> dict[str, Any]:
    """Read `name=value` pairs. A value is a Python literal if it can be, and text otherwise."""
    arguments = {}
    for pair in pairs or ():
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not name.isidentifier():
            raise RewardsmithError(f"{pair!r} is not a keyword argument. Write NAME=VALUE, such as is_slippery=False.")
        try:
            arguments[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            arguments[name] = _JSON_WORDS.get(text.lower(), text)
    return arguments
