"""Command-line flags made from the declared settings."""

import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from ctrkit.errors import SettingsError
from ctrkit.settings import DECLARED, Names, Sizes, without_none

ModelFile = Annotated[Path, typer.Argument(help="A file written by `ctrkit train`.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Data = Annotated[list[str], typer.Argument(help="Files, folders or globs; - is standard input.")]
Encoding = Annotated[str, typer.Option(help="Encoding of text files.")]
Keep = Annotated[str, typer.Option(metavar="A,B", help="Input columns to copy.")]
NegativeRate = Annotated[float, typer.Option(help="Share of non-clicks that this data kept.")]
Positive = Annotated[str | None, typer.Option(help="If a click is spelled anew here.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress or messages.")]
Command = TypeVar("Command", bound=Callable[..., Any])
_METAVARS = {Names: "A,B", Sizes: "N,N", int: "N", float: "X", str: "TEXT"}


def with_settings(
    only: Collection[str] | None = None, help: Mapping[str, str] = {}
) -> Callable[[Command], Command]:
    """Show Typer a flag for each setting in place of the command's `**settings`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = list(signature.parameters.values())[:-1]
        flags = [_flag(s, help.get(s.name)) for s in DECLARED if only is None or s.name in only]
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


def _flag(setting: Any, help: str | None) -> inspect.Parameter:
    kind = without_none(setting.type)
    is_choice = get_origin(kind) is Literal
    default = "" if setting.default in (None, ()) else f"  [default: {setting.default}]"
    option = typer.Option(
        help=help or setting.metadata["help"] + default,
        metavar="|".join(get_args(kind)) if is_choice else _METAVARS.get(kind),
        show_default=False,
    )
    # Values stay text here, so that flags, TOML and keywords all meet the same checks.
    annotation = Annotated[bool | None, option] if kind is bool else Annotated[str | None, option]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
