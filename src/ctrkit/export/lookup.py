"""Hash tables as plain tensors. Unlike a LabelEncoder's, they load at once and can be mapped."""

import numpy as np
import onnxruntime
from onnx import numpy_helper

from ctrkit.export.graph import Graph, Value
from ctrkit.features.vocabulary import HIGH_SEED
from ctrkit.inference.exports import declared


def salt(table: int) -> np.int64:
    """Added to keys, so that several tables can be one."""
    return np.random.default_rng(table).integers(2**63)


def text_keys(graph: Graph, text: Value) -> Value:
    """What `Vocabulary.digests` gives: 64 bits, since 32 would collide in a large vocabulary."""
    low, high = (hashed(graph, text, seed) for seed in (0, HIGH_SEED))
    return graph.Add(graph.Mul(high, 1 << 32), low)


def number_keys(graph: Graph, numbers: Value) -> Value:
    """MurmurHash3 permutes 32 bits, and is the only operator that reads a float's."""
    unsigned_zero = graph.Where(graph.Equal(numbers, 0.0), 0.0, numbers)
    return hashed(graph, graph.Where(graph.IsNaN(numbers), np.float32("inf"), unsigned_zero), 0)


def hashed(graph: Graph, values: Value, seed: int) -> Value:
    return graph.cast(graph.MurmurHash3(values, seed=seed, positive=1), np.int64)


def keys_of(numbers: np.ndarray) -> np.ndarray:
    """Run `number_keys` now, in the runtime that will run it later."""
    if not len(numbers):
        return np.empty(0, np.int64)
    graph = Graph()
    keys = number_keys(graph, graph.input("x", np.float32, [None]))
    model = graph.model([declared(keys, np.int64, [None])])
    model.graph.initializer.extend(
        numpy_helper.from_array(a, n) for n, a in graph.constants.items()
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return np.asarray(session.run(None, {"x": numbers})[0])


def look_up(graph: Graph, wanted: Value, keys: np.ndarray, values: np.ndarray) -> Value:
    """The value, above 0, of each of the `wanted` keys; 0 for one that is not among `keys`."""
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
