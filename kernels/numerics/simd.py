"""A vector of 16 float32 lanes, as a Numba type.

Vectors take `+ - * /`, `abs` and comparisons, also against plain numbers, and masks take `& |`. LLVM maps them to
whatever registers the CPU has. Every operation is spelt out, sums included, so a loop written with them is always
vectorised and always rounds the same way. Arrays that they load from are padded to a multiple of `LANES`.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gjamclust_kernels.numerics.random import MIX_1, MIX_2, STRIDE

LANES = 16
Vector = Any
FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_WORDS = ir.VectorType(ir.IntType(64), LANES // 2)


def padded(length: int) -> int:
    """Return the least multiple of `LANES` that is at least `length`."""
    return -(-length // LANES) * LANES


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % 64
    return np.ndarray(shape, dtype, buffer, start)


class LaneType(types.Type):
    pass


VECTOR, MASK = LaneType("float32x16"), LaneType("boolx16")


@register_model(LaneType)
class _LaneModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LaneType) -> None:
        super().__init__(manager, kind, FLOATS if kind == VECTOR else ir.VectorType(ir.IntType(1), LANES))


def shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Emit a vector of the listed lanes of two vectors, which are numbered as one."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


def repeated(builder: Any, value: Any, count: int = LANES) -> Any:
    """Emit a vector with one value in every lane."""
    one = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, ir.IntType(32)(0))
    return shuffled(builder, one, one, [0] * count)


def _constant(kind: Any, value: Any) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _as_vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Emit a value as a vector: itself if it is one, and else as float32 in every lane."""
    return value if isinstance(kind, LaneType) else repeated(builder, context.cast(builder, value, kind, types.float32))


def llvm_call(builder: Any, name: str, *values: Any) -> Any:
    """Emit a call of one of LLVM's own functions on float32 vectors."""
    kind = values[0].type
    signature = ir.FunctionType(kind, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f32"), values
    )


def _lanewise(function: Any, arity: int, result: Any, emit: Callable[..., Any]) -> None:
    """Teach Numba `function` on vectors, with any plain numbers among the arguments broadcast."""

    def typed(*kinds: Any) -> Any:
        lanes = [kind for kind in kinds if isinstance(kind, LaneType)]
        return result if lanes and all(isinstance(kind, LaneType | types.Number) for kind in kinds) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(
            builder, *(_as_vector(context, builder, *pair) for pair in zip(signature.args, values, strict=True))
        )

    typers = (lambda a: typed(a), lambda a, b: typed(a, b), lambda a, b, c: typed(a, b, c))
    type_callable(function)(lambda context: typers[arity - 1])
    for choice in range(2**arity - 1):
        lower_builtin(function, *(types.Number if choice >> k & 1 else LaneType for k in range(arity)))(lower)


def _operation(arity: int, result: Any = VECTOR) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that turns an emitter of LLVM code into a function that kernels call without its `builder`."""

    def decorate(emit: Callable[..., Any]) -> Any:
        _lanewise(emit, arity, result, emit)
        return emit

    return decorate


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _lanewise(getattr(operator, _prefix + _name), 2, VECTOR, getattr(ir.IRBuilder, _instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _lanewise(getattr(operator, _name), 2, MASK, lambda builder, a, b, sign=_sign: builder.fcmp_ordered(sign, a, b))
_lanewise(operator.and_, 2, MASK, ir.IRBuilder.and_)
_lanewise(operator.or_, 2, MASK, ir.IRBuilder.or_)
_lanewise(operator.neg, 1, VECTOR, ir.IRBuilder.fneg)
_lanewise(abs, 1, VECTOR, lambda builder, a: llvm_call(builder, "fabs", a))


@_operation(3)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, rounded once where the CPU can."""
    return llvm_call(builder, "fmuladd", a, b, c)


@_operation(3)
def where(builder: Any, mask: Any, a: Any, b: Any) -> Any:
    """Return `a` in the lanes where the mask holds, and `b` in the others."""
    return builder.select(mask, a, b)


@_operation(2)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """Return the smaller in each lane, and `b` where `a` is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_operation(2)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """Return the larger in each lane, and `b` where `a` is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation(1)
def sqrt(builder: Any, a: Any) -> Any:
    return llvm_call(builder, "sqrt", a)


@_operation(1)
def rounded(builder: Any, a: Any) -> Any:
    """Return the nearest whole number in each lane."""
    return llvm_call(builder, "rint", a)


@_operation(2)
def ldexp(builder: Any, a: Any, power: Any) -> Any:
    """Return a * 2^power for a whole power from -126 to 127. A power of -127 gives 0."""
    biased = builder.bitcast(builder.fadd(power, _constant(FLOATS, 2.0**23 + 127)), _INTEGERS)
    return builder.fmul(a, builder.bitcast(builder.shl(biased, _constant(_INTEGERS, 23)), FLOATS))


def _binary_exponent(builder: Any, a: Any) -> Any:
    """Emit `exponent` as integers."""
    sqrt_half = _constant(_INTEGERS, 0x3F3504F3)
    return builder.ashr(builder.sub(builder.bitcast(a, _INTEGERS), sqrt_half), _constant(_INTEGERS, 23))


@_operation(1)
def exponent(builder: Any, a: Any) -> Any:
    """Return e, where a positive a = m * 2^e with m between sqrt(1/2) and sqrt(2)."""
    return builder.sitofp(_binary_exponent(builder, a), FLOATS)


@_operation(1)
def mantissa(builder: Any, a: Any) -> Any:
    """Return m, where a positive a = m * 2^e with m between sqrt(1/2) and sqrt(2)."""
    power = builder.shl(_binary_exponent(builder, a), _constant(_INTEGERS, 23))
    return builder.bitcast(builder.sub(builder.bitcast(a, _INTEGERS), power), FLOATS)


def _fold(builder: Any, a: Any, emit: Callable[..., Any]) -> Any:
    """Emit the reduction of a vector to one number, by combining its halves again and again."""
    while (half := a.type.count // 2) > 0:
        a = emit(builder, *(shuffled(builder, a, a, list(range(start, start + half))) for start in (0, half)))
    return builder.extract_element(a, ir.IntType(32)(0))


@_operation(1, types.float64)
def total(builder: Any, a: Any) -> Any:
    """Return the sum of the lanes, in float64."""
    return _fold(builder, builder.fpext(a, ir.VectorType(ir.DoubleType(), LANES)), ir.IRBuilder.fadd)


@_operation(1, types.float32)
def largest(builder: Any, a: Any) -> Any:
    """Return the largest of the lanes."""
    return _fold(builder, a, maximum)


@_operation(1, types.boolean)
def some(builder: Any, mask: Any) -> Any:
    """Return whether a mask holds in any lane."""
    return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(LANES)(0))


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    """Return a vector with one number in every lane."""
    return VECTOR(number), lambda context, builder, signature, values: _as_vector(context, builder, number, values[0])


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    """Return one lane of a vector."""
    return types.float32(vector, index), lambda context, builder, signature, values: builder.extract_element(*values)


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Return a polynomial of x, whose coefficients are in rising order.

    Horner's rule in x^2, on pairs of coefficients, halves the chain of dependent steps.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x = values[0]
        terms = [_as_vector(context, builder, coefficients.dtype, c) for c in cgutils.unpack_tuple(builder, values[1])]
        pairs = [fma(builder, odd, x, even) for even, odd in zip(terms[::2], terms[1::2], strict=False)]
        pairs += terms[2 * len(pairs) :]
        square, value = builder.fmul(x, x), pairs.pop()
        while pairs:
            value = fma(builder, value, square, pairs.pop())
        return value

    return VECTOR(x, coefficients), emit


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the address of an array's entry, from a flat index or a tuple."""
    kind, index = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    if isinstance(index, types.BaseTuple):
        pairs = zip(cgutils.unpack_tuple(builder, values[1]), index, strict=True)
        indices = [context.cast(builder, value, each, types.intp) for value, each in pairs]
        pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
    else:
        pointer = builder.gep(array.data, [values[1]])
    return pointer


def _vector_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the same address as `_address`, as that of a whole vector."""
    pointer = _address(context, builder, signature, values)
    return builder.bitcast(pointer, ir.VectorType(context.get_data_type(signature.args[0].dtype), LANES).as_pointer())


@intrinsic
def entry(typing: Any, array: Any, index: Any) -> Any:
    """Return `array[index]` for a tuple, without the test for negative indices that doubles a short loop's work."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values))

    return array.dtype(array, index), emit


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Return 16 values of a C-ordered float32, float64 or signed integer array, from a flat index or a tuple."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_vector_address(context, builder, signature, values), align=1)
        if array.dtype == types.float32:
            return loaded
        return (builder.fptrunc if array.dtype == types.float64 else builder.sitofp)(loaded, FLOATS)

    return (VECTOR(array, index), emit) if array.layout == "C" else None


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector into 16 entries of a C-ordered float32 or float64 array, from a flat index or a tuple."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = ir.VectorType(ir.DoubleType(), LANES)
        stored = values[2] if array.dtype == types.float32 else builder.fpext(values[2], wide)
        builder.store(stored, _vector_address(context, builder, signature, values), align=1)
        return context.get_dummy_value()

    return (
        (types.void(array, index, VECTOR), emit) if array.layout == "C" and array.dtype in types.real_domain else None
    )


@intrinsic
def accumulate(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add a vector to 16 entries of a C-ordered float64 array, without rounding them to float32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _vector_address(context, builder, signature, values)
        old = builder.load(address, align=1)
        builder.store(builder.fadd(old, builder.fpext(values[2], old.type)), address, align=1)
        return context.get_dummy_value()

    return (types.void(array, index, VECTOR), emit) if array.layout == "C" and array.dtype == types.float64 else None


@intrinsic
def store_transposed(typing: Any, array: Any, index: Any, square: Any) -> Any:
    """Write the transpose of a 16 by 16 float32 `square` into a C-ordered matrix, with its corner at a tuple."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = builder.bitcast(context.make_array(square)(context, builder, values[2]).data, FLOATS.as_pointer())
        rows = [builder.load(builder.gep(source, [ir.IntType(64)(k)]), align=1) for k in range(LANES)]
        half = LANES // 2
        zips = [[start + k // 2 + k % 2 * LANES for k in range(LANES)] for start in (0, half)]
        for _ in range(4):
            rows = [shuffled(builder, rows[k], rows[k + half], lanes) for k in range(half) for lanes in zips]
        target = _address(context, builder, signature, values)
        width = builder.extract_value(context.make_array(array)(context, builder, values[0]).shape, 1)
        for row in rows:
            builder.store(row, builder.bitcast(target, FLOATS.as_pointer()), align=1)
            target = builder.gep(target, [width])
        return context.get_dummy_value()

    fits = all(each.layout == "C" and each.ndim == 2 and each.dtype == types.float32 for each in (array, square))
    return (types.void(array, index, square), emit) if fits else None


@intrinsic
def uniforms(typing: Any, key: Any, index: Any) -> Any:
    """Return numbers `index` to `index + 15` of the uniform stream under `key`, on a grid of 2^23 points in (0, 1).

    `index` is a multiple of 16. Each word of `random.mix` serves two lanes.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.add(values[0], builder.mul(values[1], ir.IntType(64)(int(STRIDE))))
        offsets = ir.Constant(_WORDS, [int(STRIDE) * (k + 1) % 2**64 for k in range(_WORDS.count)])
        x = builder.add(repeated(builder, start, _WORDS.count), offsets)
        for shift, factor in ((30, MIX_1), (27, MIX_2), (31, 1)):
            x = builder.mul(builder.xor(x, builder.lshr(x, _constant(_WORDS, shift))), _constant(_WORDS, int(factor)))
        bits = builder.lshr(builder.bitcast(x, _INTEGERS), _constant(_INTEGERS, 9))
        from_one_to_two = builder.bitcast(builder.or_(bits, _constant(_INTEGERS, 0x3F800000)), FLOATS)
        return builder.fsub(from_one_to_two, _constant(FLOATS, 1.0 - 2.0**-24))

    return VECTOR(types.uint64, types.int64), emit
