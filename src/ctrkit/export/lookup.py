"""Hash tables as plain tensors. Unlike a LabelEncoder's, they load at once and can be mapped."""

import numpy as np

from ctrkit.export.graph import Graph, Value
from ctrkit.features.vocabulary import HIGH_SEED


def salt(table: int) -> np.int64:
    """Returns a number to add to keys, so that several tables can be one."""
    return np.random.default_rng(table).integers(2**63)


def text_keys(graph: Graph, text: Value) -> Value:
    """Computes `Vocabulary.digests`: 64 bits, since 32 would collide in a large vocabulary."""
    low, high = (graph.hashed(text, seed) for seed in (0, HIGH_SEED))
    return graph.Add(graph.Mul(high, 1 << 32), low)


def look_up(graph: Graph, wanted: Value, keys: np.ndarray, values: np.ndarray) -> Value:
    """Returns the value, not 0, of each `wanted` key, or 0 if it is not among `keys`."""
    buckets = len(keys) | 1
    homes = keys % buckets
    order, sizes = np.argsort(homes), np.bincount(homes, minlength=buckets)
    widest = max(int(sizes.max()), 1)
    # Every lookup reads as many keys as the fullest bucket holds, so the end needs padding.
    # Place 0 stands for no match.
    keys, values = (np.pad(array[order], (1, widest)) for array in (keys, values))
    starts = (1 + sizes.cumsum() - sizes).astype(np.int32)
    wanted = graph.Unsqueeze(wanted, [-1])
    first = graph.Gather(starts, graph.Mod(wanted, buckets))
    places = graph.Add(first, np.arange(widest, dtype=np.int32))
    matches = graph.cast(graph.Equal(graph.Gather(keys, places), wanted), np.int32)
    place = graph.ReduceMax(graph.Mul(matches, places), [-1], keepdims=0)
    return graph.Gather(values.astype(np.int32), place)
