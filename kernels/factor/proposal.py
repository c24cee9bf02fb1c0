"""The proposal of step 4: the urn under a Gaussian stand-in for one species' posterior.

The stand-in is the second-order expansion at the current effects, so the proposal is a Newton step with noise
(Gamerman 1997). The urn has beta and any new atom integrated out (Neal 2000, algorithm 2).
With scatter, so is the deviation of the loadings from their atom, and the null cluster is one more choice.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import Atoms, embed_prior
from gjamclust_kernels.factor.rooms import CLOSED, NEW_COLUMN, NULL_COLUMN, Choices, choose
from gjamclust_kernels.factor.state import Columns
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import gaussian, vectors
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, entry, fma, load, padded, store
from gjamclust_kernels.numerics.vectors import exponentiate


class Proposal(NamedTuple):
    """One species' proposal. Its systems are in steps from the point of expansion."""

    columns: Columns
    held: int
    """The move leaves this many leading coefficients as they are."""
    expansion: np.ndarray
    """The stand-in."""
    system: np.ndarray
    """The stand-in with beta eliminated."""
    fresh: np.ndarray
    """That times the prior of new loadings, all eliminated."""
    new_prior: np.ndarray
    new_law: np.ndarray
    """D^-1 as a system, and that system eliminated."""
    log_det: np.ndarray
    """log det D^-1 / 2, in an array of one element."""
    scatter: np.ndarray
    """`Atoms.scatter`."""
    scattered: np.ndarray
    """With scatter, `system` in the unknowns: deviation, step to the atom. The deviation is eliminated."""
    unknowns: np.ndarray
    atom_steps: np.ndarray
    """(factor, lane): the steps to sixteen atoms."""
    to_null: np.ndarray
    """The step to loadings of 0."""
    step: np.ndarray
    effects: np.ndarray
    """The proposed row."""


def new_proposal(columns: Columns, held: int, scatter: np.ndarray) -> Proposal:
    """Allocate a proposal that leaves the first `held` coefficients as they are."""
    width = padded(2 * columns.factors + 1)
    return Proposal(
        columns=columns,
        held=held,
        expansion=columns.system(),
        system=columns.system(),
        fresh=columns.system(),
        new_prior=columns.system(),
        new_law=columns.system(),
        log_det=np.zeros(1),
        scatter=scatter,
        scattered=aligned_zeros((2 * columns.factors, width)),
        unknowns=aligned_zeros((width,)),
        atom_steps=aligned_zeros((columns.factors, LANES)),
        to_null=columns.rows(),
        step=columns.rows(),
        effects=columns.rows(),
    )


@inner
def prepare(atoms: Atoms, proposal: Proposal) -> None:
    """Factorise the prior of new loadings, once a sweep."""
    terms, _, size = proposal.columns
    embed_prior(proposal.columns, atoms, 1.0, proposal.new_prior)
    vectors.copy(proposal.new_law, proposal.new_prior)
    gaussian.eliminate(proposal.new_law, terms, size, size)
    proposal.log_det[0] = -gaussian.log_integral(proposal.new_law, terms, size, size)


@inner
def _eliminate_deviation(proposal: Proposal) -> float:
    """Fill in `scattered`, and return what that adds to the log weight of every occupied atom."""
    terms, factors, size = proposal.columns
    system = proposal.scattered
    inverse_scatter = np.float32(1.0 / proposal.scatter[0])
    for a in range(factors):
        row = proposal.system[terms + a]
        for b in range(a, factors):
            curvature = entry(row, (terms + b,))
            system[a, b] = curvature + inverse_scatter * entry(proposal.new_prior, (terms + a, terms + b))
            system[a, factors + b] = curvature
            system[b, factors + a] = curvature
            system[factors + a, factors + b] = curvature
        system[a, 2 * factors] = row[size]
        system[factors + a, 2 * factors] = row[size]
    gaussian.eliminate(system, 0, factors, 2 * factors)
    log_det = proposal.log_det[0] + 0.5 * factors * math.log(np.float64(inverse_scatter))
    return log_det + gaussian.log_integral(system, 0, factors, 2 * factors)


@inner
def _weigh_atoms(proposal: Proposal, system: np.ndarray, first: int, point: np.ndarray, choices: Choices) -> None:
    """Set each atom's log posterior weight: its prior one plus the log density of the step to it.

    The unknowns of that step begin at `first` in `system`.
    """
    terms, factors, _ = proposal.columns
    steps = proposal.atom_steps
    for i in range(0, choices.length[0], LANES):
        for a in range(factors):
            store(steps, (a, 0), load(choices.atoms, (terms + a, i)) - entry(point, (terms + a,)))
        value = load(choices.prior, i)
        for a in range(factors):
            row = first + a
            step = load(steps, (a, 0))
            slope = fma(np.float32(-0.5) * entry(system, (row, row)), step, entry(system, (row, first + factors)))
            for b in range(a + 1, factors):
                slope = fma(-entry(system, (row, first + b)), load(steps, (b, 0)), slope)
            value = fma(slope, step, value)
        store(choices.posterior, i, value)


@inner
def _weigh_new_atom(proposal: Proposal, point: np.ndarray, log_prior: float) -> float:
    """Return a new atom's log prior weight plus the log of the stand-in's mean under N(0, D). Fills `fresh`."""
    terms, _, size = proposal.columns
    fresh = proposal.fresh
    value = log_prior
    for a in range(terms, size):
        pull = np.float32(0.0)
        for b in range(terms, size):
            pull += entry(proposal.new_prior, (a, b)) * entry(point, (b,))
        vectors.copy(fresh[a], proposal.system[a])
        vectors.add(fresh[a], 1.0, proposal.new_prior[a])
        fresh[a, size] -= pull
        value -= 0.5 * pull * point[a]
    gaussian.eliminate(fresh, terms, size, size)
    return value + (proposal.log_det[0] + gaussian.log_integral(fresh, terms, size, size))


@inner
def weigh(proposal: Proposal, point: np.ndarray, choices: Choices) -> tuple[float, float]:
    """Fill in the posterior weights under the expansion at `point`. Return log Z, and the sum of the stored weights."""
    terms, factors, size = proposal.columns
    vectors.copy(proposal.system, proposal.expansion)
    gaussian.eliminate(proposal.system, proposal.held, terms, size)
    log_common = 0.0
    if proposal.scatter[0] > 0.0:
        log_common = _eliminate_deviation(proposal)
        _weigh_atoms(proposal, proposal.scattered, factors, point, choices)
    else:
        _weigh_atoms(proposal, proposal.system, terms, point, choices)
    new = np.float64(choices.prior[NEW_COLUMN])
    if new > CLOSED / 2:
        new = _weigh_new_atom(proposal, point, new)
    choices.posterior[NEW_COLUMN] = new - log_common
    null = np.float64(choices.prior[NULL_COLUMN])
    if null > CLOSED / 2:  # The step to loadings of 0 has no deviation to integrate out.
        for a in range(terms, size):
            proposal.to_null[a] = -point[a]
        null += gaussian.log_density(proposal.system, terms, size, proposal.to_null, 1.0)
    choices.posterior[NULL_COLUMN] = null - log_common
    top, total = exponentiate(choices.posterior, choices.posterior, choices.length[0])
    total += 0.0 * new  # A failed elimination must not pass for a weight of 0.
    log_common += gaussian.log_integral(proposal.system, proposal.held, terms, size)
    return top + math.log(total) + log_common, total


@inner
def propose(
    proposal: Proposal, point: np.ndarray, choices: Choices, noise: np.ndarray, stream: np.ndarray
) -> tuple[int, float]:
    """Draw a column, loadings and beta, into `proposal.effects`. Return the column, and log Z_old - q_old(new)."""
    terms, factors, size = proposal.columns
    step = proposal.step
    log_total, total = weigh(proposal, point, choices)
    column = choose(choices.posterior, choices.length[0], total, stream)
    vectors.clear(step)
    if column == NEW_COLUMN:
        gaussian.draw(proposal.fresh, terms, size, size, step, noise, 1.0)
    elif column == NULL_COLUMN:
        vectors.copy(step, proposal.to_null)
    else:
        for a in range(terms, size):
            step[a] = choices.atoms[a, column] - point[a]
        if proposal.scatter[0] > 0.0:
            for a in range(factors):
                proposal.unknowns[factors + a] = step[terms + a]
            gaussian.draw(proposal.scattered, 0, factors, 2 * factors, proposal.unknowns, noise[terms:], 1.0)
            for a in range(factors):
                step[terms + a] += proposal.unknowns[a]
    gaussian.draw(proposal.system, proposal.held, terms, size, step, noise, 1.0)
    vectors.copy(proposal.effects, point)
    vectors.add(proposal.effects, 1.0, step)
    if column != NEW_COLUMN and proposal.scatter[0] == 0.0:  # A tie must not be rounded.
        for a in range(terms, size):
            proposal.effects[a] = choices.atoms[a, column]
    return column, log_total - gaussian.log_density(proposal.expansion, proposal.held, size, step, 1.0)


@inner
def weigh_way_back(proposal: Proposal, choices: Choices) -> float:
    """Return log Z_new - q_new(old). The expansion must now be at the proposed effects."""
    log_total, _ = weigh(proposal, proposal.effects, choices)
    return log_total - gaussian.log_density(
        proposal.expansion, proposal.held, proposal.columns.size, proposal.step, -1.0
    )
