"""Products of short, wide float32 matrices: a few rows by a tile of sites. BLAS is slow at these shapes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gjamclust_kernels.jit import lean
from gjamclust_kernels.numerics import simd
from gjamclust_kernels.numerics.simd import LANES, fma, load, store

BLOCK_ROWS = 5
"""The rows of its result that `combine_all` holds in registers together."""
_COLUMNS = 6
_HALF = ir.VectorType(ir.FloatType(), 8)


@lean
def combine(weights: np.ndarray, rows: np.ndarray, out: np.ndarray, keep: bool) -> None:
    """Overwrite `out` with weights @ rows, or add that to it if `keep`. Surplus weights are ignored."""
    count, length = rows.shape
    zero = simd.splat(0.0)
    bulk = length - length % (8 * LANES)
    for i in range(0, bulk, 8 * LANES):
        a = b = c = d = e = f = g = h = zero
        for k in range(count):
            weight, at = simd.splat(weights[k]), k * length + i
            a, b = fma(weight, load(rows, at), a), fma(weight, load(rows, at + 16), b)
            c, d = fma(weight, load(rows, at + 32), c), fma(weight, load(rows, at + 48), d)
            e, f = fma(weight, load(rows, at + 64), e), fma(weight, load(rows, at + 80), f)
            g, h = fma(weight, load(rows, at + 96), g), fma(weight, load(rows, at + 112), h)
        sums = (a, b, c, d, e, f, g, h)
        for k in range(8):
            store(out, i + k * LANES, sums[k] + load(out, i + k * LANES) if keep else sums[k])
    for i in range(bulk, length, LANES):
        a = zero
        for k in range(count):
            a = fma(weights[k], load(rows, k * length + i), a)
        store(out, i, a + load(out, i) if keep else a)


def _register_lanes(context: Any) -> int:
    """Return how many float32 numbers a register of this CPU is taken to hold."""
    return LANES if "+avx512f" in context.codegen().magic_tuple()[2] else 8


def _combine_block(builder: Any, weights: list, rows: Any, targets: list, shape: tuple, keep: Any, kind: Any) -> None:
    """Emit `combine` for several rows of weights, and the few registers of sites at which `rows` and `targets` point.

    `shape` has the number of `rows`, their length, the number of registers, and how many targets are to be written.
    """
    count, length, registers, height = shape

    def at(row: Any, register: int) -> Any:
        return builder.bitcast(builder.gep(row, [length.type(register * kind.count)]), kind.as_pointer())

    zero = kind([0.0] * kind.count)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(registers)] for _ in weights]
    with cgutils.for_range(builder, count) as loop:
        row = builder.gep(rows, [builder.mul(loop.index, length)])
        values = [builder.load(at(row, register), align=4) for register in range(registers)]
        for own_weights, totals in zip(weights, sums, strict=True):
            weight = simd.repeated(builder, builder.load(builder.gep(own_weights, [loop.index])), kind.count)
            for value, total in zip(values, totals, strict=True):
                builder.store(fma(builder, weight, value, builder.load(total)), total)
    for k, (target, totals) in enumerate(zip(targets, sums, strict=True)):
        with builder.if_then(builder.icmp_signed(">", height, length.type(k))):
            for register, total in enumerate(totals):
                old = builder.select(keep, builder.load(at(target, register), align=4), zero)
                builder.store(builder.fadd(builder.load(total), old), at(target, register), align=4)


@intrinsic
def _combine_rows(typing: Any, weights: Any, column: Any, rows: Any, out: Any, keep: Any) -> Any:
    """Emit `combine_all` for the first `BLOCK_ROWS` rows of `out`, or for all if it has fewer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, result = (context.make_array(signature.args[k])(context, builder, values[k]) for k in (0, 2, 3))
        count, length = cgutils.unpack_tuple(builder, right.shape)
        height, stride = builder.extract_value(result.shape, 0), builder.extract_value(left.shape, 1)
        number = length.type
        places = [
            builder.select(builder.icmp_signed(">", height, number(k)), number(k), number(0)) for k in range(BLOCK_ROWS)
        ]
        starts = [builder.gep(left.data, [builder.add(builder.mul(k, stride), values[1])]) for k in places]
        kind = ir.VectorType(ir.FloatType(), _register_lanes(context))
        first = number(0)
        for registers in (kind.count // 4, 1):  # As many as leave a few spare, and then the rest of the sites.
            width = number(registers * kind.count)
            last = builder.sub(length, builder.srem(length, width))
            with cgutils.for_range_slice(builder, first, last, width) as (site, _):
                targets = [builder.gep(result.data, [builder.add(builder.mul(k, length), site)]) for k in places]
                shape = count, length, registers, height
                _combine_block(builder, starts, builder.gep(right.data, [site]), targets, shape, values[4], kind)
            first = last
        return context.get_dummy_value()

    if all(array.dtype == types.float32 and array.layout == "C" for array in (weights, rows, out)):
        return types.void(weights, types.intp, rows, out, types.boolean), emit
    return None


@lean
def combine_all(weights: np.ndarray, column: int, rows: np.ndarray, out: np.ndarray, keep: bool) -> None:
    """Do `combine` for each row of `out`, with the same row of `weights` from this `column` on.

    It gives the same bits, and reads `rows` a fifth as often.
    """
    for first in range(0, len(out), BLOCK_ROWS):
        _combine_rows(weights[first:], column, rows, out[first:], keep)


def _accumulate(builder: Any, left: list, right: list, weights: Any, length: Any, width: int) -> list[Any]:
    """Emit the loop over sites. Return eight partial sums for each pair of a left and a right row.

    Without 16-lane registers the two halves take a pass each, which gives the same sums and spills nothing.
    """
    kind = ir.VectorType(ir.FloatType(), width)
    halves = []
    for offset in range(0, LANES, width):
        sums = [cgutils.alloca_once_value(builder, kind([0.0] * width)) for _ in range(len(left) * len(right))]
        with cgutils.for_range_slice(builder, length.type(offset), length, length.type(LANES)) as (site, _):

            def read(row: Any, site: Any = site) -> Any:
                return builder.load(builder.bitcast(builder.gep(row, [site]), kind.as_pointer()), align=4)

            factors = [builder.fmul(read(row), read(weights)) if weights else read(row) for row in left]
            for column, row in enumerate(right):
                value = read(row)
                for factor, total in zip(factors, sums[column :: len(right)], strict=True):
                    builder.store(fma(builder, factor, value, builder.load(total)), total)
        totals = [builder.load(total) for total in sums]
        for start in range(0, width, 8):
            halves.append([simd.shuffled(builder, total, total, list(range(start, start + 8))) for total in totals])
    return [builder.fadd(*pair) for pair in zip(*halves, strict=True)]


def _lane_sums(builder: Any, vectors: list[Any]) -> Any:
    """Emit one vector whose lane k is the sum of vector k."""
    vectors = vectors + [_HALF([0.0] * 8)] * (8 - len(vectors))
    pairs = [0, 2, 8, 10, 4, 6, 12, 14]
    for first, gap in ((pairs, 1), (pairs, 1), ([0, 1, 2, 3, 8, 9, 10, 11], 4)):
        second = [index + gap for index in first]
        vectors = [
            builder.fadd(simd.shuffled(builder, a, b, first), simd.shuffled(builder, a, b, second))
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def _block(height: int, weighted: bool) -> Any:
    """Return an intrinsic for out[:height, :count] = (left[:height] * weights) @ right[:count].T, all in registers."""

    def typer(typing: Any, left: Any, right: Any, count: Any, weights: Any, out: Any, column: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arrays = [context.make_array(signature.args[k])(context, builder, values[k]) for k in (0, 1, 3, 4)]
            length, stride = (builder.extract_value(arrays[k].shape, 1) for k in (1, 3))
            width = _register_lanes(context)

            def rows(data: Any, number: int, step: Any) -> list[Any]:
                return [builder.gep(data, [builder.mul(step, step.type(k))]) for k in range(number)]

            for columns in range(1, _COLUMNS + 1):
                with builder.if_then(builder.icmp_signed("==", values[2], length.type(columns))):
                    factors = rows(arrays[0].data, height, length), rows(arrays[1].data, columns, length)
                    sums = _accumulate(builder, *factors, arrays[2].data if weighted else None, length, width)
                    for k, target in enumerate(rows(builder.gep(arrays[3].data, [values[5]]), height, stride)):
                        totals = _lane_sums(builder, sums[k * columns : (k + 1) * columns])
                        totals = simd.shuffled(builder, totals, totals, list(range(columns)))
                        builder.store(totals, builder.bitcast(target, totals.type.as_pointer()), align=4)
            return context.get_dummy_value()

        if all(array.dtype == types.float32 and array.layout == "C" for array in (left, right, weights, out)):
            return types.void(left, right, types.intp, weights, out, types.intp), emit
        return None

    return intrinsic(typer)


_one_row, _two_rows = _block(1, False), _block(2, False)
_one_weighted_row, _two_weighted_rows = _block(1, True), _block(2, True)


@lean
def cross(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Overwrite the corner of `out` with left @ right.T."""
    height, count = len(left), len(right)
    for row in range(0, height, 2):
        for column in range(0, count, _COLUMNS):
            if row + 1 < height:
                _two_rows(left[row:], right[column:], min(count - column, _COLUMNS), left, out[row:], column)
            else:
                _one_row(left[row:], right[column:], min(count - column, _COLUMNS), left, out[row:], column)


@lean
def weighted_gram(rows: np.ndarray, weights: np.ndarray, out: np.ndarray, first: int) -> None:
    """Write the upper triangle of (rows * weights) @ rows.T into `out`, from row `first` on."""
    count = len(rows)
    for row in range(first, count, 2):
        for column in range(row, count, _COLUMNS):
            width = min(count - column, _COLUMNS)
            if row + 1 < count:
                _two_weighted_rows(rows[row:], rows[column:], width, weights, out[row:], column)
            else:
                _one_weighted_row(rows[row:], rows[column:], width, weights, out[row:], column)
