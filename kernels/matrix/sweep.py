"""The sweep of the probit models with a full matrix, which differ only in the prior of Omega.

docs/graph.md has the steps.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner, lean
from gjamclust_kernels.matrix import correlated, fiedler, precision
from gjamclust_kernels.matrix.precision import draw_ridge, draw_strong_pairs
from gjamclust_kernels.matrix.shift import ShiftWork, new_shift_work, shift_beta
from gjamclust_kernels.matrix.species import (
    BetaWork,
    Conditional,
    SpeciesRows,
    move_beta,
    new_beta_work,
    new_conditional,
    set_conditional,
    set_residuals,
    stretch_species,
)
from gjamclust_kernels.numerics.products import weighted_gram
from gjamclust_kernels.numerics.random import split, subkey
from gjamclust_kernels.numerics.simd import aligned_zeros, padded
from gjamclust_kernels.probit import latent, thresholds
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior, Pool, update_pool
from gjamclust_kernels.probit.observations import Constants, Observations, cells_of
from gjamclust_kernels.probit.recording import Marginals, Units, record_species
from gjamclust_kernels.probit.trait_prior import TraitPrior, record_signal, update_trait_prior
from gjamclust_kernels.sweeps import Sweeps, clear_tally, is_held, is_stored, record_rates

PRIOR_HOLD = 100
"""The most sweeps for which the parameters of Omega's prior are held while Omega forms."""

RATES = ("accept_beta", "failed_expansions", "accept_thresholds", "accept_stretch", "accept_levels")
_BETA, _FAILED, _THRESHOLDS, _STRETCH, _PENALTIES = range(len(RATES))
"""The rows of the tally."""


class MatrixConstants(NamedTuple):
    gamma_shape: float
    gamma_rate: float
    """1 / v, the precision of each term's correlated part, is Gamma."""
    ridge_mean: float
    """In `full`, the prior mean of delta over the number of species."""
    strong_partners: float
    strong_sd: float
    """In `full`, how many strong pairs a species is expected to be in, and the sd of their partial correlations."""


class MatrixPriors(NamedTuple):
    probit: Constants
    matrix: MatrixConstants
    blocks: fiedler.BlockConstants


class MatrixChain(NamedTuple):
    key: np.ndarray
    rows: SpeciesRows
    matrix: precision.Precision
    blocks: fiedler.Blocks
    """Empty in `full`."""
    ridge: np.ndarray
    """delta in `full`, and 0 in `fiedler`."""
    coefficient_prior: CoefficientPrior
    pool: Pool
    correlated_part: correlated.CorrelatedPart
    tally: np.ndarray


class MatrixWork(NamedTuple):
    stream: np.ndarray
    conditional: Conditional
    marginal_prior: correlated.MarginalPrior
    beta: BetaWork
    gram: np.ndarray
    """float32: the residuals' cross products, with columns to spare."""
    target: precision.Target
    strong: np.ndarray
    """In `full`, the lower triangle says which pairs are strong."""
    inverse: precision.InverseWork
    row: precision.RowWork
    blocks: fiedler.BlockWork
    shift: ShiftWork


def new_matrix_work(chain: MatrixChain, sites: int) -> MatrixWork:
    species, terms = chain.coefficient_prior.means.shape
    length = chain.rows.latent.shape[1]
    return MatrixWork(
        stream=np.zeros(1, np.uint64),
        conditional=new_conditional(species, length),
        marginal_prior=correlated.new_marginal_prior(terms),
        beta=new_beta_work(terms, length),
        gram=aligned_zeros((species, padded(species + 8))),
        target=precision.new_target(species, sites + terms),
        strong=np.zeros((species, species), np.bool_),
        inverse=precision.new_inverse_work(species),
        row=precision.new_row_work(species),
        blocks=fiedler.new_block_work(species),
        shift=new_shift_work(species, terms),
    )


class MatrixDraws(NamedTuple):
    units: Units
    marginals: Marginals
    correlation: np.ndarray
    rates: np.ndarray


@inner
def _set_scatter(residuals: np.ndarray, is_site: np.ndarray, gram: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with the species' cross products of residuals, over the lanes that are sites."""
    weighted_gram(residuals, is_site, gram, 0)
    for j in range(len(out)):
        for k in range(j, len(out)):
            out[j, k] = gram[j, k]
            out[k, j] = gram[j, k]


@lean
def run(
    observations: Observations,
    design: np.ndarray,
    priors: MatrixPriors,
    chain: MatrixChain,
    trait_prior: TraitPrior | None,
    work: MatrixWork,
    sweeps: Sweeps,
    out: MatrixDraws,
) -> None:
    """Run `sweeps`, overwriting `chain` and writing the draws to `out`. Without traits or a tree `niches` is None."""
    key, rows, matrix, blocks, ridge, prior, pool, part, tally = chain
    omega = matrix.omega
    species = len(omega)
    has_blocks = blocks.labels.size > 0
    stream = work.stream
    conditional = work.conditional
    marginal = work.marginal_prior
    draw = 0
    for sweep in range(sweeps.first, sweeps.last + 1):
        stream[0] = subkey(key[0], sweep)
        if sweep % precision.INVERT_EVERY == 0:
            precision.invert(matrix, work.inverse)
        has_z = sweep > 1
        if has_z:
            for j in range(species):
                set_residuals(rows, design, j)

        for j in range(species):
            cells = cells_of(observations, rows.thresholds, 0, j)
            set_conditional(conditional, rows, design, omega, j)
            correlated.set_marginal_prior(marginal, prior, part, omega, j)

            # 1. Its coefficients, then its scale or cut points, with z integrated out.
            if has_z:
                latent.refresh(cells, conditional.mean, rows.latent[j], np.uint64(0), True, False, 0.0)
                move_beta(
                    stream, cells, design, conditional, marginal, rows.beta[j], work.beta, tally[_BETA], tally[_FAILED]
                )
                thresholds.step(
                    observations, priors.probit, rows.thresholds, j,
                    conditional.mean_by_tile, work.beta.derivatives, tally[_THRESHOLDS], stream,
                )  # fmt: skip

            # 2. Its z.
            latent.refresh(cells, conditional.mean, rows.latent[j], split(stream), False, True, latent.JITTER)
            set_residuals(rows, design, j)

            # 3. The common scale of all these.
            stretch_species(stream, observations, priors.probit, rows, conditional.offset, marginal, j, tally[_STRETCH])

            # 4. Its gamma, which steps 1 to 3 integrated out.
            correlated.draw_correlated_part(stream, marginal, prior, part, rows.beta[j], j)

        # 5. Omega.
        _set_scatter(rows.residuals, design[0], work.gram, work.target.scatter)
        correlated.add_to_scatter(work.target.scatter, part)
        if has_blocks:
            fiedler.set_block_rates(blocks, work.target.rates)
        else:
            partners, sd = priors.matrix.strong_partners, priors.matrix.strong_sd
            draw_strong_pairs(stream, omega, ridge[0], partners, sd, work.strong, work.target.ridge)
        for j in range(species):
            precision.update_row(stream, matrix, work.target, j, work.row)

        # 6. The parameters of Omega's prior.
        if not is_held(sweep, sweeps.warmup, PRIOR_HOLD):
            if has_blocks:
                fiedler.update_labels(stream, omega, blocks, priors.blocks, work.blocks)
                fiedler.update_penalties(stream, omega, blocks, priors.blocks, tally[_PENALTIES])
            else:
                ridge[0] = draw_ridge(stream, omega, work.strong, priors.matrix.ridge_mean)

        # 7. All coefficients together.
        shift_beta(
            stream, rows.latent, design, observations.sites, matrix.covariance, prior, part, rows.beta, work.shift
        )

        # 8. The parameters of the coefficients' prior.
        if trait_prior is None:
            update_pool(prior, pool, work.shift.pooled, priors.probit, stream)
        else:
            update_trait_prior(trait_prior, prior, pool, work.shift.pooled, priors.probit, stream)
        correlated.draw_precisions(stream, part, omega, priors.matrix.gamma_shape, priors.matrix.gamma_rate)

        if sweep == sweeps.warmup:
            clear_tally(tally)
        if is_stored(sweep, sweeps.warmup, sweeps.thin):
            for j in range(species):
                spread = math.sqrt(matrix.covariance[j, j])
                record_species(out.marginals, draw, j, rows.beta[j], spread, rows.thresholds, observations, out.units)
            precision.record_correlation(matrix.covariance, 1.0, out.correlation[draw])
            if trait_prior is not None:
                record_signal(trait_prior, draw)
            record_rates(tally, out.rates[draw])
            draw += 1
