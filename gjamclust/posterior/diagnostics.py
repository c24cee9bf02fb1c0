"""R-hat and effective sample sizes of many quantities in bounded memory, and an R-hat of which species go together."""

import functools
import math
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from gjamclust.posterior.clusters.search import similarity
from gjamclust.posterior.draws import Draws, VariableDraws, blocks, gather
from gjamclust.posterior.quantities import LOADINGS, Quantities
from gjamclust_kernels.summaries import diagnostics as kernels

FEWEST_DRAWS = 4
_MOST_DRAWS = 1 << 16
"""Beyond this many draws in all, evenly spaced ones are diagnosed, which can only understate the ESS."""
_READ_BYTES = 1 << 22
_BATCH_VALUES = 1 << 18
_SPOOL_BYTES = 1 << 23
_MATES_SPECIES = 400
_MATES_DRAWS = 250
_LEAST_VARIANCE = 0.05
"""Added to a species' summed variance, so that one rare visit by a species that is all but certain counts little."""


@functools.lru_cache(maxsize=1)
def _scores(size: int) -> np.ndarray:
    """Return the normal score of each rank among `size` draws, in steps of half a rank."""
    ranks = np.arange(2, 2 * size + 1) / 2
    return ndtri((ranks - 0.375) / (size + 0.25)).astype(np.float32)


def _autocovariances(series: np.ndarray, halves: int) -> np.ndarray:
    """Return the autocovariance at every lag of centred half chains that lie end to end, by Fourier transform."""
    length = series.size // halves
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(series.reshape(halves, length), padded)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=0, dtype=np.float64)
    return np.fft.irfft(power, padded)[:length] / series.size


def rank_diagnostics(values: np.ndarray, halves: int) -> np.ndarray:
    """Return rows of R-hat, bulk ESS and tail ESS, from a float32 row for each quantity of its half chains in turn.

    A quantity that never varies has no R-hat (NaN), and every draw of it is effective.
    """
    size = values.shape[1]
    length = size // halves
    keys = np.empty(values.shape, np.int64)
    kernels.sort_keys(values.view(np.int32), keys)
    keys.sort(axis=1)
    work, series = kernels.arrays_for(size)
    lanes, unknown = np.zeros(kernels.LANES, np.float32), np.empty(0)
    result = np.empty((len(values), 3))
    for row in range(len(values)):
        kernels.set_series(values[row], keys[row], _scores(size), work, series)
        spreads = [kernels.centre(one, halves, lanes) for one in series]
        sizes = []
        for one, spread in zip(series[:3], spreads, strict=False):
            ess = kernels.effective_size(one, halves, *spread, unknown, lanes)
            if math.isnan(ess):
                ess = kernels.effective_size(one, halves, *spread, _autocovariances(one, halves), lanes)
            sizes.append(ess)
        bulk, _, _, folded = spreads
        result[row] = np.fmax(_rhat(length, *bulk), _rhat(length, *folded)), sizes[0], min(sizes[1:])
    return result


def _rhat(length: int, within: float, between: float) -> float:
    """Return R-hat from the variances within and between half chains of this length. NaN if both are 0."""
    if not within:
        return math.inf if between else math.nan
    return math.sqrt((1 + between / within) * (length - 1) / length)


def compile_kernels() -> None:
    """Compile the kernels of the diagnostics, or load them from the cache."""
    rank_diagnostics(np.zeros((1, 4), np.float32), 2)
    quantity_values(Quantities("loadings", "", (), np.zeros((2, 1), np.int64)), np.zeros((1, 1, 1)))


def quantity_values(quantities: Quantities, block: np.ndarray) -> np.ndarray:
    """Return the values of the diagnosed quantities in a block of draws of their variable, as draws by quantities."""
    if quantities.variable in LOADINGS and quantities.pairs is not None:
        products = np.empty((len(block), quantities.size), np.float32)
        kernels.pair_products(np.require(block, np.float32, ["C", "W"]), *quantities.pairs, products)
        return products
    block = block.reshape(len(block), -1)
    return block if quantities.pairs is None else block[:, quantities.columns]


def diagnose(
    draws: Draws,
    quantities: Quantities,
    jobs: int = 1,
    poll: Callable[[], None] = lambda: None,
    folder: Path | None = None,
) -> np.ndarray:
    """Return the `rank_diagnostics` of one variable's quantities. `poll` is called often, and may raise to give up.

    Draws are stored draw by draw and ranked quantity by quantity, so they are transposed through a temporary file,
    in `folder` or else in the system's place for those.
    """
    trace = draws[quantities.variable]
    chains, stored = trace.shape[:2]
    if stored < FEWEST_DRAWS:
        return np.full((quantities.size, 3), np.nan)
    step = min(math.ceil(chains * stored / _MOST_DRAWS), stored // FEWEST_DRAWS)
    length = stored // step // 2
    span = max(_READ_BYTES // (8 * step * max(math.prod(trace.shape[2:]), quantities.size)), 1)
    origin = quantity_values(quantities, np.asarray(trace[0, :1])).astype(np.float64)  # Keeps float32 from making ties.
    widths = []
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=None if folder is None else str(folder)) as spool:
        for chain in range(chains):
            for start in (0, stored - 1 - (length - 1) * step):
                for done in range(0, length, span):
                    poll()
                    first, count = start + done * step, min(span, length - done)
                    block = np.asarray(trace[chain, first : first + (count - 1) * step + 1])[::step]
                    shifted = np.empty((count, quantities.size), np.float32)
                    np.subtract(quantity_values(quantities, block), origin, out=shifted, casting="same_kind")
                    spool.write(np.ascontiguousarray(shifted.T).data)
                    widths.append(count)
        size, turn = sum(widths), threading.Lock()
        batch = max(_BATCH_VALUES // size, 1)

        def diagnose_batch(first: int) -> np.ndarray:
            poll()
            values = np.empty((min(batch, quantities.size - first), size), np.float32)
            done = 0
            with turn:
                for width in widths:
                    spool.seek(4 * (done * quantities.size + first * width))
                    piece = np.frombuffer(spool.read(4 * width * len(values)), np.float32)
                    values[:, done : done + width] = piece.reshape(-1, width)
                    done += width
            return rank_diagnostics(values, 2 * chains)

        with ThreadPoolExecutor(min(jobs, 4)) as pool:
            return np.concatenate(list(pool.map(diagnose_batch, range(0, quantities.size, batch))))


def zeros_and_variances(draws: Draws, quantities: Quantities) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of draws in which each quantity is exactly 0, and its variance, from up to 1,000 draws."""
    count, sums = 0, np.zeros((3, quantities.size))
    for block in blocks(draws, [quantities.variable], 1000, max(_BATCH_VALUES // quantities.size, 1)):
        values = quantity_values(quantities, block[quantities.variable])
        sums += np.sum([values == 0, values, values**2], axis=1, dtype=float)
        count += len(values)
    zeros, means, squares = sums / count
    return zeros, np.maximum(squares - means**2, 0.0)


def monte_carlo_error(draws: Draws, name: str) -> float:
    """Return the standard error of the posterior mean of a variable that is one number. NaN with too few draws."""
    effective = diagnose(draws, Quantities(name, name, ()))[0, 1]
    return float(gather(draws, name).std() / np.sqrt(effective))


def mates_rhat(labels: VariableDraws) -> np.ndarray:
    """Return a split R-hat of which species share its cluster, for each of up to 400 evenly spaced species.

    It sums the variances of a species' indicators of sharing a cluster with each other one. The number of clusters can
    mix while chains disagree on the members, and chains' own estimates differ for ever where two partitions are nearly
    as good. These probabilities do converge.
    """
    chains, length, species = labels.shape
    sample = np.unique(np.arange(_MATES_SPECIES) * species // _MATES_SPECIES)
    half = length // 2
    step = -(-half // _MATES_DRAWS)
    total = np.zeros((sample.size, sample.size))
    within = np.zeros(sample.size)
    for chain in range(chains):
        for start in (0, length - half):
            drawn = labels[chain, start : start + half : step][:, sample].T
            together = similarity(drawn, drawn)
            total += together
            within += (together * (1 - together)).sum(axis=1) / (2 * chains)
    pooled = total / (2 * chains)
    overall = (pooled * (1 - pooled)).sum(axis=1)
    return np.asarray(np.sqrt((overall + _LEAST_VARIANCE) / (within + _LEAST_VARIANCE)))
