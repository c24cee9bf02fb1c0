"""Choose the weights of the spectral Fiedler prior by held-out likelihood, since they cannot be sampled."""

import functools
import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gjamclust.errors import InputError
from gjamclust.graphical.result import mean_covariance
from gjamclust.graphical.sampler import GraphModel
from gjamclust.machine import in_parallel
from gjamclust.models.sampler import Schedule
from gjamclust.settings.networks import MAX_SPECTRAL_VARIABLES, GraphSettings

log = logging.getLogger(__name__)

_FOLDS = 5
_SWEEPS, _SCHEDULE = 300, Schedule(warmup=60, thin=2)
_MOST_EXTENSIONS = 4


class Candidate(NamedTuple):
    """A choice of weights: `common` on all eigenvalues, plus `extra` on lambda_2 to lambda_k."""

    common: float
    k: int = 1
    extra: float = 0.0

    def delta(self, size: int) -> np.ndarray:
        """Return the weights of lambda_2 onwards, for `size` variables."""
        return np.where(np.arange(2, size + 1) <= self.k, self.common + self.extra, self.common)


def _held_out_likelihood(scaled: np.ndarray, delta: np.ndarray, seed: int, fold: int) -> float:
    """Return the Gaussian log likelihood of one fold's rows of `scaled`, under a short fit to the other rows."""
    held = np.random.default_rng(seed).permutation(len(scaled)) % _FOLDS == fold
    centred = scaled - scaled[~held].mean(axis=0)
    train, test, size = centred[~held], centred[held], scaled.shape[1]
    model = GraphModel(("",) * size, train.T @ train, len(train) - 1, np.ones(size), delta)
    _, draws = model.advance(model.init(seed, 1000 + fold), _SWEEPS, _SCHEDULE)
    covariance = mean_covariance({name: trace[None] for name, trace in draws.items()})
    squares = np.sum(test.T * np.linalg.solve(covariance, test.T))
    return float(-0.5 * (len(test) * np.linalg.slogdet(2 * np.pi * covariance)[1] + squares))


def search(score: Callable[[Candidate], float], size: int) -> dict[Candidate, float]:
    """Return the score of each candidate tried: the common weight first, then k and the extra weight.

    A grid grows while its edge wins. `size` is the number of variables.
    """
    scores: dict[Candidate, float] = {}

    def best_of(candidates: Iterable[Candidate]) -> Candidate:
        scores.update({candidate: score(candidate) for candidate in candidates if candidate not in scores})
        return max(scores, key=scores.__getitem__)

    commons = [1.5, 3.0, 6.0, 12.0]
    for _ in range(_MOST_EXTENSIONS + 1):
        common = best_of(map(Candidate, commons)).common
        commons = sorted({*commons, common / 2, common * 2})
    most, extras = 4, [10.0, 40.0]
    for _ in range(_MOST_EXTENSIONS + 1):
        best = best_of(Candidate(common, k, extra) for k in range(2, min(most, size) + 1) for extra in extras)
        if best.k > 1:
            most, extras = max(most, best.k + 1), sorted({*extras, best.extra * 4})
    return scores


def choose_delta(values: np.ndarray, seed: int, jobs: int | None = 1) -> tuple[np.ndarray, list[dict]]:
    """Return the weights of lambda_2 onwards that predict held-out rows best, and the score of all that were tried."""
    scaled, size = (values - values.mean(axis=0)) / values.std(axis=0, ddof=1), values.shape[1]

    def score(candidate: Candidate) -> float:
        fit = functools.partial(_held_out_likelihood, scaled, candidate.delta(size), seed)
        value = sum(in_parallel(fit, range(_FOLDS), jobs)) / len(values)
        log.info("delta* %g, k %d, extra weight %g: held-out log likelihood %.3f a row", *candidate, value)
        return value

    scores = search(score, size)
    tried = [
        {"level": common, "k": k, "extra": extra, "log_likelihood": value}
        for (common, k, extra), value in scores.items()
    ]
    return max(scores, key=scores.__getitem__).delta(size), tried


def weights_for(
    values: np.ndarray, settings: GraphSettings, seed: int, jobs: int | None
) -> tuple[np.ndarray | None, list[dict]]:
    """Return the `delta` of a `GraphModel` under these settings, and the scores behind it if it had to be chosen."""
    (rows, size), given = values.shape, settings.delta
    if settings.form == "partition":
        return None, []
    if size > MAX_SPECTRAL_VARIABLES and len(set(given or ())) != 1:
        raise InputError(
            f"The spectral form takes at most {MAX_SPECTRAL_VARIABLES} variables, not {size}, unless --delta is one "
            "number. Use the default, --form partition."
        )
    if given is None and rows < _FOLDS:
        raise InputError(f"Choosing delta takes {_FOLDS} folds, but there are only {rows} rows. Give --delta.")
    if given is None:
        return choose_delta(values, seed, jobs)
    if len(given) >= size:
        raise InputError(
            f"--delta has {len(given)} weights, but {size} variables have {size - 1} eigenvalues to weigh."
        )
    return np.pad(given, (0, size - 1 - len(given)), mode="edge"), []
