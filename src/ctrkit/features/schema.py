"""How each column of the data is read."""

from dataclasses import dataclass, replace
from typing import Any

from ctrkit._runtime.forking import cached_property
from ctrkit.errors import SettingsError
from ctrkit.features.targets import Targets
from ctrkit.io.part import Expected

# What a column may be instead of a feature. The kinds of feature are in `kinds.registry`.
ROLES = frozenset({"label", "weight", "impressions", "position", "group", "ignored"})
DECLARED = "declared"  # the reason that is shown for a declared column


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # of feature, or a role
    reason: str  # shown to the user
    separator: str = "|"  # between the items of a list that arrives as text
    ignore_case: bool = False  # a flag, which every writer spells differently
    is_duration: bool = False  # or a time of day; read in seconds
    keeps_units: bool = False  # a model of format 1 reads a duration as a count of its type's unit
    decimal_comma: bool = False
    time_format: str | None = None
    length: int = 0  # of a vector
    shares: str | None = None  # the column whose vocabulary and embeddings it uses
    candidate: str | None = None  # the column that attends to this history
    held_at: str = ""  # the slot at which a position is scored
    is_declared: bool = False

    @property
    def is_feature(self) -> bool:
        return self.kind not in ROLES

    @property
    def vocabulary(self) -> str:
        return self.shares or self.name

    def state(self) -> dict[str, Any]:
        """Returns it under the keys of model files, exports and `inspect --json`."""
        return {
            "name": self.name,
            "kind": self.kind,
            "reason": self.reason,
            "separator": self.separator,
            "ignore_case": self.ignore_case,
            "is_duration": self.is_duration,
            "keeps_units": self.keeps_units,
            "decimal_comma": self.decimal_comma,
            "time_format": self.time_format,
            "length": self.length,
            "shares": self.shares,
            "candidate": self.candidate,
            "held_at": self.held_at,
            "is_declared": self.is_declared,
        }

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> "Column":
        return cls(
            name=saved["name"],
            kind=saved["kind"],
            reason=saved["reason"],
            separator=saved["separator"],
            ignore_case=saved["ignore_case"],
            is_duration=saved.get("is_duration", False),
            keeps_units=saved.get("keeps_units", True),
            decimal_comma=saved["decimal_comma"],
            time_format=saved["time_format"],
            length=saved["length"],
            shares=saved["shares"],
            candidate=saved["candidate"],
            held_at=saved["held_at"],
            is_declared=saved.get("is_declared", saved["reason"] == "declared"),  # for format 1
        )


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

    def named(self, role: str) -> str | None:
        return next((column.name for column in self.columns if column.kind == role), None)

    def expected(self) -> Expected:
        """What a file to score may look like: as in training, or without label and weight."""
        unknown = ("label", "weight", "impressions", "position")
        layouts = {
            tuple(column.name for column in self.columns if column.kind not in absent): None
            for absent in ((), unknown[:1], unknown[:3], unknown, (*unknown, "group"))
        }
        return Expected([column.name for column in self.features], list(layouts))

    def state(self) -> dict[str, Any]:
        return {
            "columns": [column.state() for column in self.columns],
            "time": self.time,
            "label_values": self.label_values,
            "first_time": self.first_time,
            "targets": self.targets,
            "is_funnel": self.is_funnel,
            "groups": self.groups,
        }

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> "Schema":
        return cls(
            columns=tuple(map(Column.from_state, saved["columns"])),
            time=saved["time"],
            label_values=tuple(saved["label_values"]),
            first_time=saved["first_time"],
            targets=Targets(saved["targets"]),
            is_funnel=saved["is_funnel"],
            groups=tuple(saved.get("groups", ())),  # format 1 has none
        )
