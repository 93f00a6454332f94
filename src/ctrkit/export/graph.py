"""Writing an ONNX graph as Python expressions."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from ctrkit.inference.exports import declared

OPSET = 20  # the first with the string operators
_RUNTIME_DOMAIN = "com.microsoft"
_RUNTIME_OPERATORS = ("MurmurHash3", "Tokenizer")
_NUMBER = r"\s*[+-]?(\d{1,299}(\.\d*)?|\.\d+)([eE][+-]?\d+)?\s*"
Value = str  # the name of a tensor


class Graph:
    """`graph.Add(a, b)` adds a node and returns its output.

    Any operand but a `Value` becomes a constant: a Python integer int64, a float float32.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: dict[Value, np.ndarray] = {}
        self._numbers = count()

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return partial(self.node, operator)

    def node(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        inputs = [x if isinstance(x, Value) else self.constant(x) for x in operands]
        name = self.new_name()
        domain = _RUNTIME_DOMAIN if operator in _RUNTIME_OPERATORS else None
        self.nodes.append(helper.make_node(operator, inputs, [name], domain=domain, **attributes))
        return name

    def new_name(self) -> Value:
        # A column's name, which its input bears, never starts with a space.
        return f" {next(self._numbers)}"

    def constant(self, value: Any) -> Value:
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self.constants[name := self.new_name()] = array
        return name

    def text(self, value: str) -> Value:
        return self.constant(np.array(value, object))

    def input(self, name: str, kind: type, shape: Sequence[Any]) -> Value:
        self.inputs.append(declared(name, kind, shape))
        return name

    def named(self, name: str, value: Value) -> Value:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        return name

    def cast(self, value: Value, kind: type) -> Value:
        return self.Cast(value, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def take(self, value: Value, places: Any, axis: int = 1) -> Value:
        return self.Gather(value, np.asarray(places, np.int64), axis=axis)

    def join(self, values: Sequence[Value], axis: int = 1) -> Value:
        return values[0] if len(values) == 1 else self.Concat(*values, axis=axis)

    def stack(self, columns: Sequence[Value]) -> Value:
        """Returns vectors side by side, as [rows, columns]."""
        return self.join([self.Unsqueeze(column, [1]) for column in columns])

    def finite(self, numbers: Value) -> Value:
        """Returns the numbers with NaN for the infinite ones."""
        return self.Where(self.IsInf(numbers), np.float32("nan"), numbers)

    def hashed(self, values: Value, seed: int) -> Value:
        return self.cast(self.MurmurHash3(values, seed=seed, positive=1), np.int64)

    def matches(self, text: Value, pattern: str) -> Value:
        """Returns whether the whole of each text matches. All patterns are RE2's."""
        return self.RegexFullMatch(text, pattern=f"(?s){pattern}")

    def tokens(self, text: Value, pattern: str, least: int = 1) -> Value:
        """Returns the matches on a new last axis, which empty text pads to `least` or more."""
        return self._cut(text, least, tokenexp=f"(?s){pattern}")

    def without(self, text: Value, pattern: str) -> Value:
        """Returns the text less its matches, which must lie at its ends."""
        return self.take(self._cut(text, 1, separators=[pattern]), 0, axis=-1)

    def _cut(self, text: Value, least: int, **how: Any) -> Value:
        pieces = self.Tokenizer(text, mark=0, mincharnum=1, pad_value="", **how)
        shape = self.join([self.Shape(text), self.constant([least])], 0)
        return self.join([pieces, self.Expand(self.text(""), shape)], -1)

    def numbers(self, text: Value) -> Value:
        """Returns float64, with NaN for text that is not a finite number.

        The runtime's Cast follows the locale and fails out of range, so it is given only digits.
        """

        def part(text: Value, pattern: str, place: int = 0) -> Value:
            return self.take(self.tokens(text, pattern, place + 1), place, axis=-1)

        def integer(digits: Value) -> Value:
            return self.cast(digits, np.float64)

        is_number = self.matches(text, _NUMBER)
        text = self.Where(is_number, text, self.text("0"))
        digits = self.StringConcat(self.text("0"), part(text, r"[\d.]+"))
        digits = self.StringConcat(digits, self.text(".0"))
        whole, fraction = (part(digits, r"\d{1,300}", place) for place in (0, 1))
        scale = self.Sub(integer(self.StringConcat(self.text("1"), fraction)), integer(fraction))
        size = self.Add(integer(whole), self.Div(integer(fraction), scale))
        exponent = part(self.StringConcat(text, self.text("e0")), r"[eE][+-]?\d{1,300}")
        power = self.Pow(np.float64(10), integer(self.without(exponent, "[eE]")))
        size = self.Where(self.Greater(size, np.float64(0)), self.Mul(size, power), size)
        is_finite = self.And(is_number, self.Less(size, np.float64("inf")))
        signed = self.Where(self.matches(text, r"\s*-.*"), self.Neg(size), size)
        return self.Where(is_finite, signed, np.float64("nan"))

    def total(self, values: Sequence[Value]) -> Value:
        return values[0] if len(values) == 1 else self.Sum(*values)

    def sum(self, value: Value, axis: int) -> Value:
        return self.ReduceSum(value, [axis], keepdims=0)

    def zeros(self, like: Value, shape: Sequence[int]) -> Value:
        """Returns zeros: as many rows as `like` has, each of this shape."""
        rows = self.join([self.Shape(like, end=1), self.constant(list(shape))], 0)
        return self.Expand(np.float32(0), rows)

    def for_each_row(self, value: Value, like: Value | None, axes: int = 3) -> Value:
        """Returns the tensor, repeated if it has one row where `like` has several."""
        if like is None:
            return value
        others = self.constant([1] * (axes - 1))
        return self.Expand(value, self.join([self.Shape(like, end=1), others], 0))

    @classmethod
    def evaluate(
        cls, function: Callable[["Graph", Value], Value], vector: np.ndarray, kind: type
    ) -> np.ndarray:
        """Runs a function of a vector now, in the runtime that will run it later."""
        graph = cls()
        result = function(graph, graph.input("x", vector.dtype.type, [None]))
        model = graph.model([declared(result, kind, [None])])
        for name, array in graph.constants.items():
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return np.asarray(session.run(None, {"x": vector})[0])

    def model(self, outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
        """Returns the model without the constants, which may be too large for one message."""
        return helper.make_model(
            helper.make_graph(self.nodes, "ctrkit", self.inputs, outputs),
            opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(_RUNTIME_DOMAIN, 1)],
            ir_version=9,
            producer_name="ctrkit",
        )
