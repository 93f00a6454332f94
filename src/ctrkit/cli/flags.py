"""Command-line flags made from the declared settings."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from ctrkit.errors import SettingsError
from ctrkit.settings import DECLARED, Names, Sizes, without_none

ModelFile = Annotated[Path, typer.Argument(help="A file written by `ctrkit train`.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Command = TypeVar("Command", bound=Callable[..., Any])
_METAVARS = {Names: "A,B", Sizes: "N,N", int: "N", float: "X", str: "TEXT"}


def with_settings(only: Collection[str] | None = None) -> Callable[[Command], Command]:
    """Show Typer a flag for each setting in place of the command's `**settings`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = list(signature.parameters.values())[:-1]
        flags = [_flag(setting) for setting in DECLARED if only is None or setting.name in only]
        command.__signature__ = signature.replace(parameters=own + flags)  # type: ignore[attr-defined]
        command.__annotations__ = {flag.name: flag.annotation for flag in own + flags}
        return command

    return decorate


def split_model_options(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Separate paths from the flags that Typer did not know, which may be the model's own."""
    paths: list[str] = []
    options: dict[str, Any] = {}
    pending = None
    for word in words:
        if word.startswith("--"):
            flag, equals, value = word[2:].partition("=")
            name = flag.replace("-", "_")
            switched_off = name.startswith("no_")
            options[name.removeprefix("no_")] = value if equals else not switched_off
            pending = None if equals or switched_off else name
        elif pending:
            options[pending], pending = word, None
        else:
            paths.append(word)
    if not paths:
        raise SettingsError("name the data first, before any flag")
    return paths, options


def _flag(setting: Any) -> inspect.Parameter:
    kind = without_none(setting.type)
    is_choice = get_origin(kind) is Literal
    default = "" if setting.default in (None, ()) else f"  [default: {setting.default}]"
    option = typer.Option(
        help=setting.metadata["help"] + default,
        metavar="|".join(get_args(kind)) if is_choice else _METAVARS.get(kind),
        show_default=False,
    )
    # Values stay text here, so that flags, TOML and keywords all meet the same checks.
    annotation = Annotated[bool | None, option] if kind is bool else Annotated[str | None, option]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
