"""Numbers as text, a hundred million of them in a few seconds."""

import math

import numpy as np

from gjamclust_kernels.jit import inline, lean

CELL_BYTES = 17
"""The most that one number takes, with its comma."""

_TENS = 10.0 ** np.arange(-300, 309)
_ZERO, _POINT, _MINUS, _PLUS, _EXPONENT, _COMMA, _NEWLINE = b"0.-+e,\n"


@inline
def _put_digits(out: np.ndarray, start: int, number: int, count: int) -> int:
    rest = np.uint64(number)
    for place in range(start + count - 1, start - 1, -1):
        out[place] = np.uint64(_ZERO) + rest % np.uint64(10)
        rest //= np.uint64(10)
    return start + count


@inline
def _put_number(out: np.ndarray, at: int, value: float) -> int:
    size = abs(value)
    if not size < math.inf:
        return at
    if size < 1e-290:
        out[at] = _ZERO
        return at + 1
    if value < 0.0:
        out[at] = _MINUS
        at += 1
    power = 0
    while size < _TENS[300 + power] * 0.9999995:
        power -= 1
    while power < 308 and size >= _TENS[301 + power] * 0.9999995:
        power += 1
    if 5 <= power < 15:
        whole = int(size + 0.5)
        return _put_digits(out, at, whole, power + (whole >= _TENS[300 + power]))
    digits = max(int(size * _TENS[305 - power] + 0.5), 100_000) if power < 305 else int(size / _TENS[295 + power])
    if -4 <= power < 0:
        out[at], out[at + 1] = _ZERO, _POINT
        end = _put_digits(out, _put_digits(out, at + 2, 0, -power - 1), digits, 6)
    else:
        leading = power + 1 if 0 <= power < 5 else 1
        end = _put_digits(out, at + 1, digits, 6)
        for place in range(at, at + leading):
            out[place] = out[place + 1]
        out[at + leading] = _POINT
    while out[end - 1] == _ZERO:
        end -= 1
    end -= out[end - 1] == _POINT
    if not -4 <= power < 5:
        out[end], out[end + 1] = _EXPONENT, _MINUS if power < 0 else _PLUS
        end = _put_digits(out, end + 2, abs(power), 2 if abs(power) < 100 else 3)
    return end


@lean
def format_rows(labels: np.ndarray, label_ends: np.ndarray, values: np.ndarray, out: np.ndarray) -> int:
    """Write CSV lines to `out`, each a label's bytes and a row of values, and return their length.

    A value keeps six significant digits, and all those before the point below 1e15. NaN is left blank.
    """
    at, start = 0, 0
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
