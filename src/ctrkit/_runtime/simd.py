"""Short float32 vectors for kernels, held in registers.

LLVM vectorises only long loops, and an embedding is too short for that. A vector's size is
fixed at compile time by a `lanes(n)` argument, so a kernel compiles once for each size.
Positions count from the start of a contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)


def lanes(size: int) -> tuple[bool, ...]:
    """Return `size` as a compile-time constant: a tuple's length is part of its Numba type."""
    if size > config.PARFOR_MAX_TUPLE_SIZE:  # the longest tuple that a parallel loop accepts
        config.PARFOR_MAX_TUPLE_SIZE = size
    return (False,) * size


class Vector(types.Type):  # type: ignore[misc]
    """Stored as pieces whose sizes are powers of two; LLVM handles other sizes badly."""

    def __init__(self, size: int) -> None:
        sizes = [1 << bit for bit in reversed(range(size.bit_length())) if size >> bit & 1]
        self.pieces = [ir.VectorType(_FLOAT, piece) for piece in sizes]
        self.starts = [sum(sizes[:index]) for index in range(len(sizes))]
        super().__init__(f"Vector{size}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.LiteralStructType(kind.pieces))


def _address(context: Any, builder: Any, array: Any, arguments: Any, piece: Any, start: int) -> Any:
    data = cgutils.create_struct_proxy(array)(context, builder, value=arguments[0]).data
    position = builder.add(arguments[1], arguments[1].type(start))
    return builder.bitcast(builder.gep(data, [position]), piece.as_pointer())


def _joined(builder: Any, pieces: list[Any]) -> Any:
    vector = ir.LiteralStructType([piece.type for piece in pieces])(ir.Undefined)
    for index, piece in enumerate(pieces):
        vector = builder.insert_value(vector, piece, index)
    return vector


def _pieces(context: Any, builder: Any, value: Any, kind: Any, like: Vector) -> list[Any]:
    """Return a vector's pieces, or a scalar repeated to fill those of `like`."""
    if isinstance(kind, Vector):
        return [builder.extract_value(value, index) for index in range(len(like.pieces))]
    scalar = context.cast(builder, value, kind, types.float32)
    one = builder.insert_element(ir.VectorType(_FLOAT, 1)(None), scalar, _INDEX(0))
    masks = [ir.VectorType(_INDEX, piece.count)(None) for piece in like.pieces]
    return [builder.shuffle_vector(one, one, mask) for mask in masks]


@intrinsic
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start loading an element into cache. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments, ir.IntType(8), 0)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, _INDEX(0), _INDEX(3), _INDEX(1)])  # read, keep, data

    return types.void(array, types.int64), generate


@intrinsic
def full(typing_context: Any, value: Any, size: Any) -> Any:
    result = Vector(len(size))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _joined(builder, _pieces(context, builder, arguments[0], value, result))

    return result(value, size), generate


@intrinsic
def load(typing_context: Any, array: Any, position: Any, size: Any) -> Any:
    result = Vector(len(size))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pieces = [
            builder.load(_address(context, builder, array, arguments, *place), align=4)
            for place in zip(result.pieces, result.starts, strict=True)
        ]
        return _joined(builder, pieces)

    if array.dtype == types.float32 and array.layout == "C":
        return result(array, types.int64, size), generate


@intrinsic
def store(typing_context: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for index, place in enumerate(zip(vector.pieces, vector.starts, strict=True)):
            address = _address(context, builder, array, arguments, *place)
            builder.store(builder.extract_value(arguments[2], index), address, align=4)

    if array.dtype == types.float32 and array.layout == "C":
        return types.void(array, types.int64, vector), generate


def _lane_wise(instruction: Callable[..., Any]) -> Any:
    """Return an intrinsic of two arguments, either of which may be a scalar."""

    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, Vector) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            lefts = _pieces(context, builder, arguments[0], left, result)
            rights = _pieces(context, builder, arguments[1], right, result)
            return _joined(builder, list(map(partial(instruction, builder), lefts, rights)))

        return result(left, right), generate

    return apply


def _define(instruction: Any, *operators: Any) -> None:
    apply = _lane_wise(partial(instruction, flags=["contract"]))

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)

    for function in operators:
        overload(function, strict=False)(choose)


def _add_to_exponent(builder: Any, value: Any, low_bits: Any) -> Any:
    integers = ir.VectorType(_INDEX, value.type.count)
    shift = builder.shl(builder.bitcast(low_bits, integers), integers(23))
    return builder.bitcast(builder.add(builder.bitcast(value, integers), shift), value.type)


_define(ir.IRBuilder.fadd, operator.add, operator.iadd)
_define(ir.IRBuilder.fsub, operator.sub)
_define(ir.IRBuilder.fmul, operator.mul)
_define(ir.IRBuilder.fdiv, operator.truediv)
maximum = _lane_wise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_scale = _lane_wise(_add_to_exponent)


@register_jitable(forceinline=True)
def exp(x: Any) -> Any:
    """Return e^x to six digits for x <= 0, clamped at -60 so that nothing becomes subnormal."""
    x = maximum(x, -60)
    # Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    shifted = x * 1.4426950408889634 + 12582912
    r = x - (shifted - 12582912) * 0.6931471805599453
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return _scale(series, shifted)
