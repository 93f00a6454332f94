"""How each column of the data is read."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from ctrkit._runtime.forking import cached_property
from ctrkit.errors import SettingsError
from ctrkit.features.targets import Targets
from ctrkit.io.part import Expected

Feature = Literal["category", "id", "number", "list", "weighted list", "vector", "timestamp"]
Kind = Feature | Literal["label", "weight", "impressions", "position", "group", "ignored"]
CODED = ("category", "id", "list", "weighted list")
DECLARED = "declared"


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    reason: str
    separator: str = "|"  # between the items of a list that arrives as text
    ignore_case: bool = False  # true and false are spelled differently by every writer
    decimal_comma: bool = False
    time_format: str | None = None
    length: int = 0  # of a vector
    shares: str | None = None  # the column whose vocabulary and table rows it uses
    candidate: str | None = None  # the column that attends to this history
    held_at: str = ""  # the slot at which a position is scored

    @property
    def is_feature(self) -> bool:
        return self.kind in get_args(Feature)

    @property
    def vocabulary(self) -> str:
        return self.shares or self.name


@dataclass(frozen=True)
class Schema:
    """Every column of the training data, in its order."""

    columns: tuple[Column, ...]
    time: str | None = None
    # The label's value for a click and for none, where they are not a usual pair.
    label_values: tuple[str, ...] = ()
    first_time: float = 0.0  # counted from here, times fit float32 finely enough to order rows
    targets: Targets = Targets()
    is_funnel: bool = False  # whether each target implies the one before it
    # Columns whose values mark related rows. Each lies within the next, as requests in sessions.
    groups: tuple[str, ...] = ()

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.is_feature]

    @property
    def inputs(self) -> list[Column]:
        """What the network learns from: the features, and any position."""
        return [c for c in self.columns if c.is_feature or c.kind == "position"]

    def column(self, name: str | None) -> Column:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str | None, Column]:
        return {column.name: column for column in self.columns}

    def changed(self, name: str, **changes: Any) -> "Schema":
        columns = (replace(c, **changes) if c.name == name else c for c in self.columns)
        return replace(self, columns=tuple(columns))

    def with_positive(self, positive: Any) -> "Schema":
        if positive is not None and self.targets.is_multi_task:
            raise SettingsError("several labels take no --positive; write each as 0 and 1")
        return self if positive is None else replace(self, label_values=(str(positive),))

    def named(self, kind: Kind) -> str | None:
        return next((column.name for column in self.columns if column.kind == kind), None)

    def expected(self) -> Expected:
        """What a file to score may look like: as in training, or without label and weight."""
        unknown = ("label", "weight", "impressions", "position")
        layouts = {
            tuple(column.name for column in self.columns if column.kind not in absent): None
            for absent in ((), unknown[:1], unknown[:3], unknown, (*unknown, "group"))
        }
        return Expected([column.name for column in self.features], list(layouts))

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Schema":
        columns = tuple(Column(**column) for column in saved["columns"])
        tuples: dict[str, Any] = {
            name: tuple(saved.get(name, ())) for name in ("label_values", "targets", "groups")
        }
        tuples |= {"columns": columns, "targets": Targets(saved["targets"])}
        return cls(**saved | tuples)
