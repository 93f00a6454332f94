"""Everything between raw cells and the table: the schema, the vocabularies and the fields."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctrkit._runtime.forking import cached_property
from ctrkit._runtime.memory import recycled
from ctrkit._runtime.threads import thread_map
from ctrkit.features.bags import Bags
from ctrkit.features.fields.base import Field, Out, Training
from ctrkit.features.fields.categories import Category
from ctrkit.features.integrity import load_checked
from ctrkit.features.parser import Coders, Parser
from ctrkit.features.rows import Key, Rows
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import FIRST_CODE, Vocabulary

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
        return list(dict.fromkeys(f.key for f in self.fields if f.has_vector))

    @property
    def histories(self) -> list[Field]:
        return [field for field in self.fields if field.is_history]

    @cached_property
    def categories(self) -> dict[int, Category]:
        """The fields that have an embedding for each common code, by their places."""
        return {at: field for at, field in enumerate(self.fields) if isinstance(field, Category)}

    def vocabulary_of(self, field: Field) -> str:
        return self.schema.column(field.key[0]).vocabulary

    @cached_property
    def first_bags(self) -> np.ndarray:
        """The index of each field's first bag, followed by the number of bags."""
        return np.cumsum([0, *(field.bags for field in self.fields)])

    @property
    def vector_of_bag(self) -> np.ndarray:
        """The vector that each bag adds to, or -1 for none. Each item of a history has one."""
        pooled = self.vectors[: len(self.vectors) - len(self.histories)]
        places = {key: place for place, key in enumerate(pooled)}
        found = [places.get(f.key, -1) for f in self.fields if not f.is_history]
        return np.append(found, len(pooled) + np.arange(self.first_bags[-1] - len(found)))

    @cached_property
    def owners(self) -> np.ndarray:
        """For each field, the first one with its embeddings: itself, unless columns share them."""
        shared = {column.name: column.shares for column in self.schema.inputs}
        firsts: dict[str | int, int] = {}
        return np.array(
            [
                firsts.setdefault((field.has_vocabulary and shared[field.key[0]]) or index, index)
                for index, field in enumerate(self.fields)
            ]
        )

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The index of each field's first embedding, followed by the size of the table."""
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
            bounds = offsets[self.first_bags[index] : self.first_bags[index + 1]].reshape(-1)
            out = Out(bounds, *entries, start, int(self.first_rows[index]))
            self.fields[index].encode(rows, out, training._replace(seed=training.seed + start))

        threads = threads if starts[-1] >= _ENTRIES_WORTH_THREADS else 1
        thread_map(encode_field, range(len(self.fields)), threads)
        return bags

    def without_rare_text(self) -> "Encoder":
        """Returns it with the same codes, but only a digest of each value that has no embedding."""
        coders = dict(self.coders)
        for field in (field for field in self.categories.values() if field.has_vocabulary):
            # Columns that share a vocabulary also share its embeddings.
            name = self.vocabulary_of(field)
            if isinstance(coder := coders[name], Vocabulary):
                coders[name] = coder.showing(field.row_of_code[FIRST_CODE:] > 0)
        return replace(self, coders=coders)

    def state(self) -> dict[str, Any]:
        """Returns plain values and arrays, from which `from_state` makes an equal encoder."""
        coders = self.without_rare_text().coders
        return {
            "schema": self.schema.state(),
            "coders": {name: coder.state() for name, coder in coders.items()},
            "fields": [{"type": f.TAG, "key": f.key, **f.state()} for f in self.fields],
            "usual": self.usual.state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Encoder":
        """Checks the state as it reads it. Any exception means that the file is damaged."""
        return cls(*load_checked(state))
