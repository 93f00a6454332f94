"""Everything between raw cells and the table: the schema, the vocabularies and the fields."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ctrkit.features.bags import Bags
from ctrkit.features.combination import Combination
from ctrkit.features.fields.base import Field, Out, Training
from ctrkit.features.fields.categories import Category, CategoryList, Cross
from ctrkit.features.fields.lists import Vector, WeightedList
from ctrkit.features.fields.numbers import Number, Ramps
from ctrkit.features.fields.statistics import Statistic
from ctrkit.features.parser import Coders, Parser
from ctrkit.features.rows import Key, Rows
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import Hashing, Vocabulary
from ctrkit.memory import recycled
from ctrkit.threads import thread_map

_FIELD_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Category, CategoryList, WeightedList, Cross, Number, Ramps, Vector, Statistic)
}
_NOT_TRAINING = Training()
_ENTRIES_WORTH_THREADS = 500_000


@dataclass(frozen=True)
class Encoder:
    schema: Schema
    coders: Coders
    fields: list[Field]
    usual: Rows  # some training rows, without labels, for explanations and drift to compare with

    @cached_property
    def vectors(self) -> list[Key]:
        """The key of each vector that a network sees."""
        return list(dict.fromkeys(f.key for f in self.fields if not isinstance(f, Cross)))

    @property
    def vector_of_field(self) -> np.ndarray:
        """Where each field adds to `vectors`; -1 if it reaches only the linear term."""
        places = {key: place for place, key in enumerate(self.vectors)}
        return np.array([places.get(field.key, -1) for field in self.fields])

    @cached_property
    def owners(self) -> np.ndarray:
        """For each field, the first one with its table rows: itself, unless columns share them."""
        shared = {column.name: column.shares for column in self.schema.inputs}
        firsts: dict[str | int, int] = {}
        return np.array(
            [
                firsts.setdefault((is_column(field) and shared[field.key[0]]) or index, index)
                for index, field in enumerate(self.fields)
            ]
        )

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Of each field, and then the end of the table."""
        is_owner = self.owners == np.arange(len(self.fields))
        starts = np.cumsum([0, *is_owner * [field.size for field in self.fields]])
        return np.append(starts[self.owners], starts[-1])

    @property
    def table_rows(self) -> int:
        return int(self.first_rows[-1])

    def parser(self, *, labelled: bool) -> Parser:
        return Parser(self.schema, self.coders, labelled=labelled)

    def encode(self, rows: Rows, training: Training = _NOT_TRAINING, threads: int = 1) -> Bags:
        starts = np.cumsum([0, *(field.entries(rows) for field in self.fields)])
        offsets = recycled((len(self.fields), len(rows) + 1), np.int32)
        bags = Bags(offsets, recycled((starts[-1],), np.int32), recycled((starts[-1],), np.float32))

        def encode_field(index: int) -> None:
            start, stop = int(starts[index]), int(starts[index + 1])
            entries = bags.rows[start:stop], bags.weights[start:stop]
            out = Out(offsets[index], *entries, start, int(self.first_rows[index]))
            self.fields[index].encode(rows, out, training._replace(seed=training.seed + start))

        threads = threads if starts[-1] >= _ENTRIES_WORTH_THREADS else 1
        thread_map(encode_field, range(len(self.fields)), threads)
        return bags

    def state(self) -> dict[str, Any]:
        """Plain values and arrays, from which `from_state` makes an equal encoder."""
        fields = [{"type": type(field).__name__, **vars(field)} for field in self.fields]
        for saved in fields:
            if "combination" in saved:
                saved["combination"] = saved["combination"].state()
        coders = {name: coder.state() for name, coder in self.coders.items()}
        saved = {"schema": asdict(self.schema), "coders": coders, "fields": fields}
        return saved | {"usual": self.usual.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Encoder":
        fields = []
        for saved in state["fields"]:
            if "combination" in saved:
                saved["combination"] = Combination.from_state(saved["combination"])
            fields.append(_FIELD_TYPES[saved.pop("type")](**saved | {"key": tuple(saved["key"])}))
        coders: Coders = {
            name: Hashing(**saved) if "buckets" in saved else Vocabulary.from_state(saved)
            for name, saved in state["coders"].items()
        }
        return cls(
            Schema.from_dict(state["schema"]), coders, fields, Rows.from_state(state["usual"])
        )


def is_column(field: Field) -> bool:
    """Whether its rows stand for the values in a column's vocabulary."""
    return isinstance(field, Category) and not field.key[1]
