"""Numbers as text. A million cells take 0.07 s, against 0.16 s for `savetxt` without labels and 0.76 s for pandas.

Each writer puts bytes into `out` from a given place on, and returns where its text ends.
"""

import math

import numpy as np

from gjamclust_kernels.jit import inline, lean

CELL_BYTES = 17
"""The most that one number takes, with its comma."""

_LOWEST_POWER = -300
_TENS = 10.0 ** np.arange(_LOWEST_POWER, 309)
_ZERO, _POINT, _MINUS, _PLUS, _EXPONENT, _COMMA, _NEWLINE = b"0.-+e,\n"


@inline
def _ten_to(power: int) -> float:
    return _TENS[power - _LOWEST_POWER]


@inline
def _leading_power(size: float) -> int:
    """Return the power of ten of the first digit of a positive number, after rounding it to six digits."""
    power = 0
    while size < _ten_to(power) * 0.9999995:
        power -= 1
    while power < 308 and size >= _ten_to(power + 1) * 0.9999995:
        power += 1
    return power


@inline
def _six_digits(size: float, power: int) -> int:
    """Return the first six digits of a positive number as an integer. The first stands for 10^power."""
    if power >= 305:  # Rounding up could pass the largest float.
        return int(size / _ten_to(power - 5))
    return max(int(size * _ten_to(5 - power) + 0.5), 100_000)


@inline
def _put_digits(out: np.ndarray, start: int, number: int, count: int) -> int:
    """Write the last `count` digits of `number` to `out`, and return where they end."""
    rest = np.uint64(number)
    for place in range(start + count - 1, start - 1, -1):
        out[place] = np.uint64(_ZERO) + rest % np.uint64(10)
        rest //= np.uint64(10)
    return start + count


@inline
def _put_decimal(out: np.ndarray, at: int, digits: int, power: int) -> int:
    """Write six digits with a point, the first standing for 10^power, and drop the zeros at the end."""
    if power < 0:
        out[at] = _ZERO
        out[at + 1] = _POINT
        end = _put_digits(out, at + 2, 0, -power - 1)
        end = _put_digits(out, end, digits, 6)
    else:
        end = _put_digits(out, at + 1, digits, 6)
        for place in range(at, at + power + 1):
            out[place] = out[place + 1]
        out[at + power + 1] = _POINT
    while out[end - 1] == _ZERO:
        end -= 1
    if out[end - 1] == _POINT:
        end -= 1
    return end


@inline
def _put_exponent(out: np.ndarray, at: int, power: int) -> int:
    out[at] = _EXPONENT
    out[at + 1] = _MINUS if power < 0 else _PLUS
    if abs(power) < 100:
        return _put_digits(out, at + 2, abs(power), 2)
    return _put_digits(out, at + 2, abs(power), 3)


@inline
def _put_number(out: np.ndarray, at: int, value: float) -> int:
    """Write one number to `out` as `format_rows` describes, and return where it ends."""
    size = abs(value)
    if not size < math.inf:
        return at
    if size < 1e-290:
        out[at] = _ZERO
        return at + 1
    if value < 0.0:
        out[at] = _MINUS
        at += 1
    power = _leading_power(size)
    if 5 <= power < 15:
        whole = int(size + 0.5)
        digits = power + 1 if whole >= _ten_to(power) else power
        return _put_digits(out, at, whole, digits)
    digits = _six_digits(size, power)
    if -4 <= power < 5:
        return _put_decimal(out, at, digits, power)
    end = _put_decimal(out, at, digits, 0)
    return _put_exponent(out, end, power)


@lean
def format_rows(labels: np.ndarray, label_ends: np.ndarray, values: np.ndarray, out: np.ndarray) -> int:
    """Write CSV lines to `out`, each a label's bytes and a row of values, and return their length.

    A value keeps six significant digits, and all those before the point below 1e15. NaN is left blank.
    """
    at = 0
    start = 0
    for row in range(values.shape[0]):
        for place in range(start, label_ends[row]):
            out[at] = labels[place]
            at += 1
        start = label_ends[row]
        for column in range(values.shape[1]):
            out[at] = _COMMA
            at = _put_number(out, at + 1, values[row, column])
        out[at] = _NEWLINE
        at += 1
    return at
