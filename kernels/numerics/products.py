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
            width = LANES if "+avx512f" in context.codegen().magic_tuple()[2] else 8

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
