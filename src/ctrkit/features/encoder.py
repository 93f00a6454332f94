"""Everything between raw cells and the table: the schema, the vocabularies and the fields."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ctrkit.errors import DataError, SettingsError, suggestion
from ctrkit.features.bags import Bags
from ctrkit.features.crosses import KeyIndex, combine
from ctrkit.features.fields import Category, CategoryList, Field, Noise, Number, Out
from ctrkit.features.parser import CALENDAR, Coders, Parser
from ctrkit.features.profile import Profile, profile_of
from ctrkit.features.rows import Rows
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import FIRST_CODE, Hashing, Vocabulary
from ctrkit.threads import thread_map

_FIELD_TYPES = {kind.__name__: kind for kind in (Category, CategoryList, Number)}
_NO_NOISE = Noise()
_MOST_TABLE_ROWS = 2**31 - 1
_ROWS_WORTH_THREADS = 20_000


class Cross(NamedTuple):
    parts: list[int]  # positions of the fields that it combines
    known: KeyIndex


@dataclass(frozen=True)
class Encoder:
    schema: Schema
    coders: Coders
    fields: list[Field]
    # By name. Each has a field at the end of `fields`, which reaches only the linear term.
    crosses: dict[str, Cross] = dataclasses.field(default_factory=dict)

    @classmethod
    def fit(cls, schema: Schema, coders: Coders, profile: Profile, min_count: int) -> "Encoder":
        fields: list[Field] = []
        for column in schema.features:
            key = (column.name, "")
            if column.kind == "number":
                fields.append(
                    Number.fit(key, profile.samples[key], bool(profile.missing[key].any()))
                )
            elif column.kind == "timestamp":
                for part, (_, count, _) in CALENDAR.items():
                    counts = _resized(profile.counts[column.name, part], FIRST_CODE + count)
                    fields.append(Category.fit((column.name, part), counts, min_count))
            else:
                counts = _resized(profile.counts[key], len(coders[column.name]))
                kind = CategoryList if column.kind == "list" else Category
                fields.append(kind.fit(key, counts, min_count))
        used = {column.name for column in schema.features}
        encoder = cls(schema, {name: coders[name] for name in coders if name in used}, fields)
        if encoder.table_rows > _MOST_TABLE_ROWS:
            raise DataError("the table would pass 2^31 rows; raise --min-count")
        return encoder

    def with_crosses(
        self, names: Sequence[str], windows: Callable[[], Iterable[Rows]], min_count: int
    ) -> "Encoder":
        if not names:
            return self
        crossed = replace(
            self, crosses={name: Cross(self._parts(name), KeyIndex()) for name in names}
        )
        counts = profile_of(crossed.crossed(rows, grow=True) for rows in windows()).counts
        added = [
            Category.fit(
                (name, "cross"), _resized(counts[name, "cross"], len(cross.known)), min_count
            )
            for name, cross in crossed.crosses.items()
        ]
        return replace(crossed, fields=[*self.fields, *added])

    def _parts(self, cross: str) -> list[int]:
        """`a*b` names two columns; a timestamp's parts are `t.hour` and `t.weekday`."""
        places = {
            ".".join(filter(None, field.key)): place
            for place, field in enumerate(self.fields)
            if not isinstance(field, CategoryList)
        }
        names = [name.strip() for name in cross.split("*")]
        for name in names:
            if name not in places:
                raise SettingsError(f"crosses: cannot cross {name!r}; {suggestion(name, places)}")
        if len(names) < 2:
            raise SettingsError(f"crosses: {cross!r} needs two columns or more, as in a*b")
        return [places[name] for name in names]

    def crossed(self, rows: Rows, *, grow: bool = False) -> Rows:
        """`rows` with a column of codes for each cross."""
        columns = dict(rows.columns)
        for name, (parts, known) in self.crosses.items():
            fields = [self.fields[part] for part in parts]
            keys = combine([field.buckets(rows[field.key]) for field in fields])
            columns[name, "cross"] = known.encode(keys, grow=grow)
        return Rows(columns)

    @property
    def vector_fields(self) -> list[Field]:
        return self.fields[: len(self.fields) - len(self.crosses)]

    @cached_property
    def first_rows(self) -> np.ndarray:
        return np.cumsum([0, *(field.size for field in self.fields)])

    @property
    def table_rows(self) -> int:
        return int(self.first_rows[-1])

    def parser(self, *, labelled: bool) -> Parser:
        return Parser(self.schema, self.coders, labelled=labelled)

    def encode(self, rows: Rows, noise: Noise = _NO_NOISE, threads: int = 1) -> Bags:
        rows = self.crossed(rows)
        starts = np.cumsum([0, *(field.entries(rows[field.key]) for field in self.fields)])
        offsets = np.empty((len(self.fields), len(rows) + 1), np.int32)
        bags = Bags(offsets, np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32))

        def encode_field(index: int) -> None:
            field, start, stop = self.fields[index], int(starts[index]), int(starts[index + 1])
            entries = bags.rows[start:stop], bags.weights[start:stop]
            out = Out(offsets[index], *entries, start, int(self.first_rows[index]))
            field.encode(rows[field.key], out, Noise(noise.seed + start, noise.prior))

        threads = threads if len(rows) >= _ROWS_WORTH_THREADS else 1
        thread_map(encode_field, range(len(self.fields)), threads)
        return bags

    def limited_to(self, windows: Iterable[Rows], min_count: int) -> "Encoder":
        """The same table, but values too rare in these rows are unknown, as new ones are."""
        profile = profile_of(map(self.crossed, windows))

        def limited(field: Field) -> Field:
            if not isinstance(field, Category):
                return field
            counts = _resized(profile.counts[field.key], len(field.counts))
            known = Category.fit(field.key, counts, min_count).row_of_code > 0
            return replace(field, row_of_code=field.row_of_code * known, counts=counts)

        return replace(self, fields=[limited(field) for field in self.fields])

    def compact(self) -> "Encoder":
        """Without the values that have no row of their own. Codes change, rows do not."""
        coders, fields = dict(self.coders), list(self.fields)
        for index, field in enumerate(fields):
            coder = coders.get(field.key[0])
            if isinstance(field, Category) and isinstance(coder, Vocabulary):
                kept = field.row_of_code > 0
                kept[:FIRST_CODE] = True
                if not kept.all():
                    coders[field.key[0]] = Vocabulary(coder.values().filter(kept[FIRST_CODE:]))
                    rows, counts = field.row_of_code[kept], field.counts[kept]
                    fields[index] = replace(field, row_of_code=rows, counts=counts)
        return replace(self, coders=coders, fields=fields)

    def state(self) -> dict[str, Any]:
        """Plain values and arrays, from which `from_state` makes an equal encoder."""
        fields = [{"type": type(field).__name__, **vars(field)} for field in self.fields]
        coders = {name: coder.state() for name, coder in self.coders.items()}
        crosses = {name: [parts, known.keys] for name, (parts, known) in self.crosses.items()}
        return {
            "schema": asdict(self.schema),
            "coders": coders,
            "fields": fields,
            "crosses": crosses,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Encoder":
        fields: list[Field] = [
            _FIELD_TYPES[saved.pop("type")](**saved | {"key": tuple(saved["key"])})
            for saved in state["fields"]
        ]
        coders: Coders = {
            name: Hashing(**saved) if "buckets" in saved else Vocabulary.from_state(saved)
            for name, saved in state["coders"].items()
        }
        crosses = {
            name: Cross(parts, KeyIndex(keys)) for name, (parts, keys) in state["crosses"].items()
        }
        return cls(Schema.from_dict(state["schema"]), coders, fields, crosses)


def _resized(counts: np.ndarray, size: int) -> np.ndarray:
    return counts[:size] if len(counts) >= size else np.pad(counts, (0, size - len(counts)))
