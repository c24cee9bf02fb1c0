"""Choose the number of factors from a short pilot chain without clusters.

A real factor keeps its direction from draw to draw, and a spare one does not. Let e_k be the mean over draws of the
k-th eigenvalue of Lambda'Lambda, and m_k the k-th eigenvalue of the mean over draws of Lambda Lambda'.
m_k / e_k is then near 1 for a real factor, and about 0.4 for the first spare one. With few species it may not dip,
but it passes 1: the wandering of the larger factors then adds more to m_k than the spare one has.
"""

from collections.abc import Callable

import numpy as np

from gjamclust.models.sampler import Sampler, Schedule, Team

FIRST_TRY = 10
MOST_CHOSEN = 25
_MORE = 5
_FEWEST = 2
_FIRM = (0.6, 1.1)
"""A factor is firm if m_k / e_k lies between these, and all before it are firm."""
_LARGE = 0.01
_WANDERING = 1.5
"""A factor is large if m_k is at least the first times the number of species, and at most the second times e_k. Among
real factors of one size, m_k / e_k reaches 1.2."""
_SCHEDULE = Schedule(warmup=150, thin=5)
_DRAWS = 60
_SEED = 0
"""The pilot has a seed of its own, so that the model does not depend on `--seed`."""


def pilot_loadings(pilot: Sampler, team: Team | None) -> np.ndarray:
    """Run the pilot chain, and return its loadings as (draw, species, factor), then those of any amounts."""
    state = pilot.init(_SEED, 0)
    pilot.advance(state, 0, _SCHEDULE, team)
    total = _SCHEDULE.sweeps_for(_DRAWS)
    stretch = max(int(0.3 / pilot.cost.sweep_seconds), 1)  # A stopped fit waits for one call of its team.
    pieces = []
    for done in range(0, total, stretch):
        state, draws = pilot.advance(state, min(stretch, total - done), _SCHEDULE, team)
        pieces.append(np.hstack([draws[name] for name in ("loadings", "amount_loadings") if name in draws]))
    return np.concatenate(pieces)


def count_firm_and_large(loadings: np.ndarray) -> tuple[int, int]:
    """Return how many factors are firm, and how many are large, in draws of (draw, species, factor)."""
    draws, species, factors = loadings.shape
    within_draws = np.linalg.eigvalsh(loadings.mT @ loadings).mean(axis=0)[::-1]
    stacked = np.hstack(list(loadings)).astype(np.float64)
    if species < stacked.shape[1]:
        stacked = stacked.T
    of_mean = np.linalg.eigvalsh(stacked.T @ stacked / draws)[::-1][:factors]
    firm = np.logical_and.accumulate((of_mean >= _FIRM[0] * within_draws) & (of_mean <= _FIRM[1] * within_draws))
    large = (of_mean >= _LARGE * species) & (of_mean <= _WANDERING * within_draws)
    return int(firm.sum()), int(large.sum())


def choose(species: int, loadings_with: Callable[[int], np.ndarray]) -> int:
    """Return the number of factors: one more than those that the pilot needs. It grows while all are large.

    `loadings_with` runs a pilot with a given number of factors.
    """
    most = max(min(MOST_CHOSEN, species - 1), 1)
    tried = min(FIRST_TRY, most)
    if tried <= _FEWEST:
        return tried
    firm, large = count_firm_and_large(loadings_with(tried))
    needed = max(firm, large)
    while large == tried < most:
        tried = min(tried + _MORE, most)
        _, large = count_firm_and_large(loadings_with(tried))
        needed = max(large, FIRST_TRY - 1)
    return min(max(needed + 1, _FEWEST), tried)
