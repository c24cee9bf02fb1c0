"""Ranks of a truth among posterior draws, over replicates of several models."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from gjamclust.models.factor import FactorModel
from gjamclust.models.sampler import Schedule, State
from tests.models.factor_prior import draw_state, observe

SITES, DRAWS = 25, 99
SCHEDULE = Schedule(warmup=500, thin=30)
Quantities = Callable[[FactorModel, State], Mapping[str, float]]


def _replicate(model: FactorModel, quantities: Quantities, rng: np.random.Generator) -> dict[str, int]:
    """Quantities are read from the state, since some are in no stored draw. Ties are broken at random."""
    truth = draw_state(rng, model)
    observe(rng, model, truth)
    true = quantities(model, truth)
    state = model.advance(model.init(int(rng.integers(2**32)), int(rng.integers(2))), SCHEDULE.warmup, SCHEDULE)[0]
    gaps = []
    for _ in range(DRAWS):
        state = model.advance(state, SCHEDULE.thin, SCHEDULE)[0]
        gaps.append(np.subtract(list(quantities(model, state).values()), list(true.values())))
    below = np.sum(np.less(gaps, 0), axis=0) + rng.integers(np.sum(np.equal(gaps, 0), axis=0) + 1)
    return dict(zip(true, below.tolist(), strict=True))


def ranks_under(
    models: Mapping[str, FactorModel], quantities: Quantities, replicates: int, seed: int
) -> dict[str, np.ndarray]:
    """For each model and quantity, the rank (0 to 99) of the truth among 99 posterior draws in each replicate."""
    found = defaultdict(list)
    for index, (name, model) in enumerate(models.items()):
        for replicate in range(replicates):
            rng = np.random.default_rng([seed, index, replicate])
            for quantity, rank in _replicate(model, quantities, rng).items():
                found[f"{name}: {quantity}"].append(rank)
    return {name: np.array(values) for name, values in found.items()}
