"""Counter-based random numbers (the SplitMix64 output function of Steele, Lea and Flood 2014).

A key is a hash of the seed and of where in the run a number is needed (chain, sweep, step, species), so draws
depend neither on threads nor on restarts. A stream is a one-element uint64 array that counts on from a key.
"""

import math

import numpy as np

from gjamclust_kernels.jit import inner, lean

STRIDE = np.uint64(0x9E3779B97F4A7C15)
MIX_1 = np.uint64(0xBF58476D1CE4E5B9)
MIX_2 = np.uint64(0x94D049BB133111EB)


@lean
def mix(x: np.uint64) -> np.uint64:
    """Return a hash of 64 bits."""
    x = (x ^ (x >> np.uint64(30))) * MIX_1
    x = (x ^ (x >> np.uint64(27))) * MIX_2
    return x ^ (x >> np.uint64(31))


@lean
def subkey(key: np.uint64, index: int) -> np.uint64:
    """Return the key of the `index`-th independent stream under `key`."""
    return mix(mix(np.uint64(key)) ^ (np.uint64(index) * STRIDE + MIX_1))


def random_keys(count: int, *place: int) -> np.ndarray:
    """Return `count` keys that depend on the numbers in `place`, such as a seed and a task, and not on the threads."""
    return np.random.SeedSequence(place).generate_state(count, np.uint64)


def chain_key(seed: int, chain: int) -> np.ndarray:
    """Return the root key of a chain, as a one-element array that can be stored in its state."""
    return random_keys(1, seed, chain)


@lean
def split(stream: np.ndarray) -> np.uint64:
    """Advance a stream and return its next 64 bits, which can key another stream."""
    stream[0] += STRIDE
    return mix(stream[0])


@lean
def uniform(stream: np.ndarray) -> float:
    """Return a uniform draw from the open interval (0, 1)."""
    return (np.int64(split(stream) >> np.uint64(12)) + 0.5) * 2.0**-52


@lean
def integer(stream: np.ndarray, count: int) -> int:
    """Return a uniform draw from 0, ..., count - 1."""
    return int(uniform(stream) * count)


@inner
def distinct_pair(stream: np.ndarray, count: int) -> tuple[int, int]:
    """Return two different numbers below `count`, with every ordered pair equally likely."""
    first = integer(stream, count)
    return first, (first + 1 + integer(stream, count - 1)) % count


@lean
def normal(stream: np.ndarray) -> float:
    """Return a standard normal draw, by Marsaglia's polar method."""
    while True:
        x, y = 2.0 * uniform(stream) - 1.0, 2.0 * uniform(stream) - 1.0
        radius = x * x + y * y
        if radius < 1.0:
            return x * math.sqrt(-2.0 * math.log(radius) / radius)


@lean
def log_gamma_variate(stream: np.ndarray, shape: float) -> float:
    """Return the log of a Gamma(shape, 1) draw (Marsaglia and Tsang 2000), which is finite however small the shape."""
    boost = 0.0
    if shape < 1.0:
        boost = math.log(uniform(stream)) / shape
        shape += 1.0
    d = shape - 1.0 / 3.0
    c = 1.0 / math.sqrt(9.0 * d)
    while True:
        x = normal(stream)
        if c * x <= -1.0:
            continue
        log_v = 3.0 * math.log1p(c * x)
        if not math.log(uniform(stream)) >= 0.5 * x * x + d * (log_v - math.expm1(log_v)):  # NaN ends it too
            return math.log(d) + log_v + boost


@lean
def gamma(stream: np.ndarray, shape: float) -> float:
    """Return a Gamma(shape, 1) draw."""
    return math.exp(log_gamma_variate(stream, shape))


@inner
def von_mises(stream: np.ndarray, concentration: float) -> float:
    """Return a von Mises angle around 0, by rejection from a wrapped Cauchy (Best and Fisher 1979)."""
    concentration = max(concentration, 1e-12)
    r = 0.5 / concentration + math.sqrt(1.0 + 0.25 / concentration**2)
    while True:
        z = math.cos(math.pi * uniform(stream))
        cosine = (1.0 + r * z) / (r + z)
        c = concentration * (r - cosine)
        if not math.log(c / uniform(stream)) + 1.0 - c < 0.0:  # NaN ends it too
            return math.copysign(math.acos(min(max(cosine, -1.0), 1.0)), uniform(stream) - 0.5)


@lean
def scale_variate(stream: np.ndarray, power: float, quadratic: float, linear: float) -> float:
    """Draw g > 0 from the density g^power exp(-quadratic g^2 / 2 + linear g), by rejection from a Gamma."""
    root = math.sqrt(linear * linear + 4.0 * quadratic * power)
    mode = (root + linear) / (2.0 * quadratic) if linear > 0.0 else 2.0 * power / (root - linear)
    while True:
        g = gamma(stream, power + 1.0) * mode / power
        if not math.log(uniform(stream)) >= -0.5 * quadratic * (g - mode) ** 2:  # NaN ends it too
            return g


@lean
def categorical(stream: np.ndarray, weights: np.ndarray) -> int:
    """Return an index drawn by the log `weights`, which are overwritten with cumulative sums."""
    top = -math.inf
    for k in range(weights.size):
        top = max(top, weights[k])
    total = 0.0
    for k in range(weights.size):
        if weights[k] - top > -45.0:  # Anything smaller is lost in the sum.
            total += math.exp(weights[k] - top)
        weights[k] = total
    target = uniform(stream) * total
    index = 0
    while index < weights.size - 1 and weights[index] < target:
        index += 1
    return index


@lean
def shuffle(stream: np.ndarray, values: np.ndarray) -> None:
    """Put `values` in a uniformly random order, in place."""
    for last in range(values.size - 1, 0, -1):
        other = integer(stream, last + 1)
        values[last], values[other] = values[other], values[last]
