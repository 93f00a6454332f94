"""Progress and messages, on standard error."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TimeRemainingColumn
from rich.text import Text

from ctrkit.settings import DECLARED, Plan

if TYPE_CHECKING:
    from ctrkit.data.row_filter import ReadCounts
    from ctrkit.features.schema import Column

Block = TypeVar("Block", bound=Sized)
METRICS = {
    "auc": "AUC",
    "pr_auc": "PR-AUC",
    "logloss": "log loss",
    "normalized_entropy": "normalized entropy",
    "calibration": "predicted / actual",
    "calibration_error": "calibration error",
}


class Reporter:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False
        )

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def columns(self, columns: Sequence["Column"]) -> None:
        self.say(describe_columns(columns))

    def left_out(self, read_counts: "ReadCounts") -> None:
        if read_counts.until is not None:
            until = f"{datetime.fromtimestamp(read_counts.until, UTC):%Y-%m-%d %H:%M:%S}"
            late = read_counts.late
            self.say(f"Leaving out {late:,} rows after {until}: their clicks may still arrive.")

    def plan(self, plan: Plan, device: str, rows: int, fields: int, table_rows: int) -> None:
        self.say(
            f"Training {plan.model} on {rows:,} rows ({device}): {fields} fields, "
            f"{table_rows:,} embeddings."
        )
        chosen = {s.name: getattr(plan, s.name) for s in DECLARED if s.default is None}
        self._console.print(Padding(_assignments(chosen), (0, 0, 0, 2), expand=False))

    def validated(self, what: str, metrics: Mapping[str, Any]) -> None:
        self.say(f"  {what}  AUC {number(metrics['auc'])}  log loss {number(metrics['logloss'])}")

    def tried(self, settings: Mapping[str, Any], metrics: Mapping[str, Any]) -> None:
        self.validated(f"tried {_assignments(settings)}:", metrics)

    def reading(self, blocks: Iterable[Block], verb: str = "Reading") -> Iterator[Block]:
        with self._bar(verb, None) as advance:
            for block in blocks:
                yield block
                advance(len(block))

    def training(self, rows: int) -> Any:
        return self._bar("Training", rows)

    @contextmanager
    def _bar(self, verb: str, rows: int | None) -> Iterator[Callable[[int], None]]:
        columns = "{task.description}", BarColumn(), _Speed(), TimeRemainingColumn()
        hidden = self._console.quiet or not (self._console.is_terminal or self._console.is_jupyter)
        with Progress(
            *columns,
            console=self._console,
            transient=True,
            disable=hidden,
            refresh_per_second=4,
            redirect_stdout=False,
        ) as progress:
            yield partial(progress.advance, progress.add_task(verb, total=rows))


class _Speed(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.completed:,.0f} rows  {task.speed or 0:,.0f} rows/s")


def _assignments(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{k}={_short(v)}" for k, v in settings.items() if v not in (None, ()))


def _short(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def printable(text: str) -> str:
    """Escape control characters, which a terminal would obey."""
    return text if text.isprintable() else repr(text)


def number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def describe_columns(columns: Sequence["Column"]) -> str:
    """Return the columns as text, with one line for each kind and reason."""
    groups: dict[tuple[str, str], list[str]] = {}
    for column in columns:
        groups.setdefault((column.kind, column.reason), []).append(printable(column.name))
    return "\n".join(
        f"  {kind:<9} {', '.join(names)}  ({reason})" for (kind, reason), names in groups.items()
    )


def html_table(rows: Iterable[Iterable[object]]) -> str:
    lines = ("".join(f"<td>{escape(_short(cell))}</td>" for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
