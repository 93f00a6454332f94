"""Command-line flags made from the declared settings."""

import inspect
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from functools import cache, wraps
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin

import typer
from typer.core import TyperCommand

from ctrkit.settings import DECLARED, Names, Sizes, without_none

# Paths stay text until `locate`, since `Path` would change a URL.
ModelFile = Annotated[str, typer.Argument(help="A file written by `ctrkit train`.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Data = Annotated[
    list[str],
    typer.Argument(
        help="Files, folders, globs or URLs; - is standard input.", default_factory=list
    ),
]
Encoding = Annotated[str, typer.Option(help="Character encoding of text files.")]
Keep = Annotated[str, typer.Option(metavar="A,B", help="Input columns to copy to the output.")]
NegativeRate = Annotated[
    float, typer.Option(help="Share of non-clicks that this data kept, if it is downsampled.")
]
Positive = Annotated[
    str | None, typer.Option(help="Label value that means a click, if not the one in training.")
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress or messages.")]
Command = TypeVar("Command", bound=Callable[..., Any])
_METAVARS = {Names: "A,B", Sizes: "N,N", int: "N", float: "X", str: "TEXT"}


class PanelledCommand(TyperCommand):
    """Shows its help in panels of plain text. Rich's are slow to import, and read [] as markup."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        panels: dict[str, list[Any]] = {title: [] for title in ("Arguments", *setting_help())}
        # --label comes first, because training needs it.
        for parameter in sorted(self.get_params(ctx), key=lambda p: p.name != "label"):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Common options"
            title = getattr(parameter, "rich_help_panel", None) or usual
            flag, text = parameter.get_help_record(ctx) or ("", "")
            # Typer shows Python's types, which mean nothing in a shell.
            flag = re.sub(" <.*>$", "" if usual == "Arguments" else " TEXT", flag)
            panels[title].append((flag, text.removesuffix("  [default: <class 'list'>]")))
        for title, records in panels.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=24)


@cache
def setting_help() -> dict[str, dict[str, str]]:
    """Return each panel's title, with the help text of each setting in it."""
    return tomllib.loads(Path(__file__).with_name("settings.toml").read_text("utf-8"))


def with_settings(
    only: Collection[str] | None = None, help: Mapping[str, str] = {}
) -> Callable[[Command], Command]:
    """Show Typer a flag for each setting in place of the command's `**settings`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        declared = {s.name: s for s in DECLARED if only is None or s.name in only}
        flags = list(signature.parameters.values())[:-1] + [
            _flag(declared[name], panel, help.get(name) or text + _default(declared[name]))
            for panel, texts in setting_help().items()
            for name, text in texts.items()
            if name in declared
        ]
        command.__signature__ = signature.replace(parameters=flags)  # type: ignore[attr-defined]
        command.__annotations__ = {flag.name: flag.annotation for flag in flags}
        return command

    return decorate


def with_sql(command: Command) -> Command:
    """Give a command that has no settings the flag --sql, whose query then is its `data`."""

    @wraps(command)
    def run(*, data: list[str], sql: str | None, **rest: Any) -> None:
        from ctrkit.io.query import with_query

        command(data=with_query(data, sql), **rest)

    signature, setting = inspect.signature(command), next(s for s in DECLARED if s.name == "sql")
    help = next(texts["sql"] for texts in setting_help().values() if "sql" in texts)
    flags = [*signature.parameters.values(), _flag(setting, "Common options", help)]
    run.__signature__ = signature.replace(parameters=flags)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return cast(Command, run)


def split_model_options(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Separate paths from the flags that Typer did not know, which may be model-specific."""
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
    return paths, options


def _default(setting: Any) -> str:
    shown = {True: "on", False: "off"}[setting.default] if setting.type is bool else setting.default
    return "" if shown in (None, ()) else f"  [default: {shown}]"


def _flag(setting: Any, panel: str, help: str) -> inspect.Parameter:
    kind = without_none(setting.type)
    kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    is_choice = get_origin(kind) is Literal
    option = typer.Option(
        help=help,
        rich_help_panel=panel,
        metavar="|".join(get_args(kind)) if is_choice else _METAVARS.get(kind),
        show_default=False,
    )
    # Values stay text here, so that flags, TOML and keywords all meet the same checks.
    annotation = Annotated[bool | None, option] if kind is bool else Annotated[str | None, option]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
