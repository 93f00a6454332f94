"""Everything between raw cells and the table: the schema, the vocabularies and the fields."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ctrkit._runtime.forking import cached_property
from ctrkit._runtime.memory import recycled
from ctrkit._runtime.threads import thread_map
from ctrkit.features.bags import Bags
from ctrkit.features.combination import Combination
from ctrkit.features.fields.base import Field, Out, Training
from ctrkit.features.fields.categories import Category, CategoryList, Cross, History
from ctrkit.features.fields.lists import Vector, WeightedList
from ctrkit.features.fields.numbers import Number, Ramps
from ctrkit.features.fields.statistics import Statistic
from ctrkit.features.parser import Coders, Parser
from ctrkit.features.rows import Key, Rows
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import FIRST_CODE, Hashing, Vocabulary

_FIELD_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        Category,
        CategoryList,
        WeightedList,
        History,
        Cross,
        Number,
        Ramps,
        Vector,
        Statistic,
    )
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
        """The key of each vector that a network sees. Histories come last."""
        return list(dict.fromkeys(f.key for f in self.fields if not isinstance(f, Cross)))

    @property
    def histories(self) -> list[History]:
        return [field for field in self.fields if isinstance(field, History)]

    @cached_property
    def first_bags(self) -> np.ndarray:
        """Of each field, and then their count. A history has several, and other fields one."""
        return np.cumsum([0, *(f.length if isinstance(f, History) else 1 for f in self.fields)])

    @property
    def vector_of_bag(self) -> np.ndarray:
        """-1 if it reaches only the linear term. Each item of a history has a vector to itself."""
        pooled = self.vectors[: len(self.vectors) - len(self.histories)]
        places = {key: place for place, key in enumerate(pooled)}
        found = [places.get(f.key, -1) for f in self.fields if not isinstance(f, History)]
        return np.append(found, len(pooled) + np.arange(self.first_bags[-1] - len(found)))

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
        offsets = recycled((int(self.first_bags[-1]), len(rows) + 1), np.int32)
        bags = Bags(offsets, recycled((starts[-1],), np.int32), recycled((starts[-1],), np.float32))

        def encode_field(index: int) -> None:
            start, stop = int(starts[index]), int(starts[index + 1])
            entries = bags.rows[start:stop], bags.weights[start:stop]
            own = offsets[self.first_bags[index] : self.first_bags[index + 1]].reshape(-1)
            out = Out(own, *entries, start, int(self.first_rows[index]))
            self.fields[index].encode(rows, out, training._replace(seed=training.seed + start))

        threads = threads if starts[-1] >= _ENTRIES_WORTH_THREADS else 1
        thread_map(encode_field, range(len(self.fields)), threads)
        return bags

    def without_rare_text(self) -> "Encoder":
        """With the same codes, but only a digest of each value that has no embedding."""
        coders = dict(self.coders)
        for field in self.fields:
            if isinstance(field, Category) and is_column(field):
                # Columns that share a vocabulary also share its embeddings.
                name = self.schema.column(field.key[0]).vocabulary
                if isinstance(coder := coders[name], Vocabulary):
                    coders[name] = coder.showing(field.row_of_code[FIRST_CODE:] > 0)
        return replace(self, coders=coders)

    def state(self) -> dict[str, Any]:
        """Plain values and arrays, from which `from_state` makes an encoder that acts the same."""
        fields = [{"type": type(field).__name__, **vars(field)} for field in self.fields]
        for saved in fields:
            if "combination" in saved:
                saved["combination"] = saved["combination"].state()
        coders = {name: coder.state() for name, coder in self.without_rare_text().coders.items()}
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
