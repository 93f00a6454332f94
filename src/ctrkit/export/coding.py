"""The graph's second part: the codes of values, and of their crosses."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ctrkit._runtime.forking import cached_property
from ctrkit.export.graph import Graph, Value
from ctrkit.export.lookup import look_up, salt, text_keys
from ctrkit.export.sharing import shared_map
from ctrkit.features.aliases import Aliases
from ctrkit.features.crosses import MULTIPLIER, FeatureCross, Part
from ctrkit.features.encoder import Encoder
from ctrkit.features.kinds.registry import batches, kind_of
from ctrkit.features.parser import Coders
from ctrkit.features.rows import Key
from ctrkit.features.tensors import CELLS, CODES, FOUND, OWNERS
from ctrkit.features.vocabulary import FIRST_CODE, MISSING_CODE, Hashing, Vocabulary
from ctrkit.inference.layout import Layout


class Codes:
    """Computes in the graph the codes that `features.parser` would give."""

    def __init__(self, graph: Graph, encoder: Encoder, layout: Layout) -> None:
        self.graph, self.layout, self.coders = graph, layout, encoder.coders
        self._schema = encoder.schema
        if layout.coded:
            used = [column.vocabulary for column in layout.coded]
            graph.named(CODES, graph.Abs(graph.named(FOUND, _cell_codes(graph, self.coders, used))))
        self._blocks = [
            block
            for kind, columns in batches(encoder.schema.inputs)
            for block in kind.codes_onnx(self, columns)
        ]
        self.keys = [key for keys, _ in self._blocks for key in keys]

    @cached_property
    def scalars(self) -> Value:
        """The codes of the `keys` that have one for each row, as [rows, keys]."""
        return self.graph.join([codes for _, codes in self._blocks])

    def items(self, key: Key) -> tuple[Value, Value]:
        """Returns a list's codes, and which of them count: both [rows, longest]."""
        column = self._schema.column(key[0])
        return kind_of(column).items_onnx(self.graph, column)

    def columns(self, keys: Sequence[Key]) -> Value:
        """Returns the values of these columns as [rows, keys], from their kinds' tensors."""
        names = [name for name, _ in keys]
        tensors = {kind_of(self._schema.column(name)).tensor for name in names}
        held = {str(k.tensor): columns for k, columns in self.layout.batches if k.tensor in tensors}
        order = [column.name for columns in held.values() for column in columns]
        joined = self.graph.join(list(held))
        return joined if names == order else self.graph.take(joined, list(map(order.index, names)))

    def combined(self, crosses: Sequence[FeatureCross]) -> Value:
        """Returns the code of each cross's values, as [rows, crosses]."""
        graph = self.graph
        parts = {_identity(part): part for c in crosses for part in c.parts}
        order, buckets = self._buckets(list(parts.values()))
        factors = np.zeros((len(order), len(crosses)), np.int64)
        keys, codes = [], []
        for place, cross in enumerate(crosses):
            for power, part in enumerate(reversed(cross.parts)):
                factor = np.array([MULTIPLIER]) ** power
                factors[order.index(_identity(part)), place : place + 1] += factor
            kind = kind_of(self._schema.column(cross.parts[0].key[0]))
            keys.append(kind.exported_keys(graph, cross) + salt(place))
            codes.append(FIRST_CODE + np.arange(len(keys[-1]), dtype=np.int32))
        salts = np.array([salt(place) for place in range(len(crosses))])
        wanted = graph.Add(graph.MatMul(buckets, factors), salts)
        find = partial(look_up, graph, keys=np.concatenate(keys), values=np.concatenate(codes))
        return shared_map(graph, wanted, len(crosses), find)

    def _buckets(self, parts: list[Part]) -> tuple[list[tuple[Key, bool]], Value]:
        """Returns an order of the parts, and their `Part.buckets` in it as [rows, parts]."""
        graph, blocks = self.graph, []
        if coded := [part for part in parts if part.key in self.keys]:
            places = [self.keys.index(part.key) for part in coded]
            blocks.append((coded, graph.cast(graph.take(self.scalars, places), np.int64)))
        for kind, columns in self.layout.batches:
            names = {column.name for column in columns}
            if others := [p for p in parts if p.key[0] in names and p.key not in self.keys]:
                blocks += kind.buckets_onnx(self, others)
        order = [_identity(part) for group, _ in blocks for part in group]
        return order, graph.join([buckets for _, buckets in blocks])


def _identity(part: Part) -> tuple[Key, bool]:
    return part.key, part.edges is None


def _cell_codes(graph: Graph, coders: Coders, used: list[str]) -> Value:
    """`used` names each column's vocabulary. The code of a value that is not known is negative."""
    if isinstance(first := coders[used[0]], Hashing):
        buckets = graph.Mod(graph.hashed(CELLS, 0), first.buckets)
        is_missing = graph.Equal(CELLS, graph.text(""))
        found = graph.Where(is_missing, MISSING_CODE, graph.Add(buckets, FIRST_CODE))
        return graph.cast(found, np.int32)
    salts = {name: salt(place) for place, name in enumerate(used)}
    keys, codes = [], []
    for name, offset in salts.items():
        coder = coders[name]
        assert isinstance(coder, Vocabulary)
        aliases, stored = Aliases.of(coder), np.arange(MISSING_CODE, len(coder), dtype=np.int32)
        texts, meant = aliases.spelled_out()
        others = texts.digests(np.arange(FIRST_CODE, len(texts)))
        stored = stored[~np.isin(stored, coder.encode(texts.values(), grow=False))]
        codes += [np.where(aliases.is_known[stored], stored, -stored), meant]
        keys += [coder.digests(stored) + offset, others + offset]
    cell_salts = graph.Gather(np.array([salts[name] for name in used]), OWNERS)
    wanted = graph.Add(text_keys(graph, CELLS), cell_salts)
    return look_up(graph, wanted, np.concatenate(keys), np.concatenate(codes))
