"""Regress each stored draw of the coefficients on the traits and the tree, by the sampler's own update."""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import lean
from gjamclust_kernels.numerics.random import gamma
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior, Pool
from gjamclust_kernels.probit.observations import Constants
from gjamclust_kernels.probit.trait_prior import TraitPrior, update_trait_prior
from gjamclust_kernels.probit.tree import draw_noise


class Regressions(NamedTuple):
    """A regression for each draw of the coefficients, in whitened terms and traits."""

    effects: np.ndarray
    """(draw, 1 + trait, term): mu, then Gamma."""
    signals: np.ndarray
    chosen: np.ndarray
    """(draw, species)."""
    departures: np.ndarray
    """(draw, tip without data, term): a + u. In the tree these tips follow the species."""


@lean
def regress(
    niches: TraitPrior,
    prior: CoefficientPrior,
    pool: Pool,
    betas: np.ndarray,
    rounds: np.ndarray,
    constants: Constants,
    stream: np.ndarray,
    out: Regressions,
) -> None:
    """Overwrite `out` with a draw of the regression of each of `betas` on the traits and the tree.

    Each takes `rounds[draw]` updates, from where the draw before left off. The first three arguments hold that state.
    """
    _, state, work, _ = niches
    draws, species, terms = betas.shape
    for draw in range(draws):
        for _round in range(rounds[draw]):
            update_trait_prior(niches, prior, pool, betas[draw], constants, stream)
        out.signals[draw] = state.signal[0]
        for j in range(species):
            out.chosen[draw, j] = state.chosen[j]
        for a in range(terms):
            out.effects[draw, 0, a] = pool.mean[a]
            for k in range(len(state.effects)):
                out.effects[draw, 1 + k, a] = state.effects[k, a]
        for tip in range(out.departures.shape[1]):
            weight = 2.0 * gamma(stream, 0.5 * constants.tail) / constants.tail
            spread = math.sqrt((1.0 - state.signal[0]) / weight)
            draw_noise(stream, work.factor, work.row)
            for a in range(terms):
                out.departures[draw, tip, a] = work.inherited[species + tip, a] + spread * work.row[a]
