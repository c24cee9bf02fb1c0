"""The likelihood of one species' detection histories, with z integrated out, and its expected information.

The species occupies site i with probability psi = Phi(eta_i), and is then seen on visit v with probability
p_v = Phi(d_v'alpha). With q = prod_v (1 - p_v), a history of zeros has the probability L = 1 - psi + psi q
(MacKenzie et al. 2002). With f = phi(eta), f_v = phi(d_v'alpha) and s = sum_v d_v f_v / (1 - p_v), a site's expected
information is

    eta, eta:      f^2 (1 - q) / (psi L)
    eta, alpha:    f q s / L
    alpha, alpha:  psi sum_v d_v d_v' f_v^2 / (p_v (1 - p_v)) - psi (1 - psi) q s s' / L
"""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.products import combine, cross, weighted_gram
from gjamclust_kernels.numerics.simd import LANES, Vector, fma, load, maximum, minimum, splat, store, total, where
from gjamclust_kernels.numerics.vector_normal import DENSITY_AT_0, bell, exp, log, scaled_tail

SITE_ROWS = 5
VISIT_ROWS = 3
MEAN, _SLOPE, _OWN, _MIXED, _OF_HAZARDS = range(SITE_ROWS)
"""The rows of `VisitWork.sites`: eta, the slope in it, and the information's weights of x x', x s' and s s'.

`VisitWork.visits` has the first three, for d_v'alpha.
"""


class VisitTiles(NamedTuple):
    """The visits, tile by tile. A row holds the first visit of each site of the tile, then the second, and so on."""

    design: np.ndarray
    """float32 (tile, whitened term, visit and site)."""
    codes: np.ndarray
    """int8 (tile, species, visit and site): 2 if seen, 1 if not, and 0 if not looked for."""


class VisitWork(NamedTuple):
    """One thread's working space for a tile."""

    sites: np.ndarray
    visits: np.ndarray
    hazards: np.ndarray
    """s, as (term, site)."""
    block: np.ndarray
    """A block of the information."""


@inline
def _both_sides(x: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """Return log Phi(x) and log Phi(-x), and then phi(x) over each of the two. No tail underflows."""
    tail = scaled_tail(abs(x))
    height = bell(x)
    bulk = fma(-height, tail, 1.0)
    log_tail = fma(x * x, -0.5, log(tail))
    log_bulk = log(bulk)
    over_tail = DENSITY_AT_0 / tail
    over_bulk = DENSITY_AT_0 * height / bulk
    low = x < 0.0
    return (
        where(low, log_tail, log_bulk),
        where(low, log_bulk, log_tail),
        where(low, over_tail, over_bulk),
        where(low, over_bulk, over_tail),
    )


@inline
def _sum_visits(
    design: np.ndarray, codes: np.ndarray, i: int, psi: Vector, work: VisitWork
) -> tuple[Vector, Vector, Vector]:
    """Return log q, the log probability of the history if occupied, and the highest code, of 16 sites from i on.

    It adds up their s, and writes each visit's slope as if the site were occupied, and its weight.
    """
    log_missed = splat(0.0)
    log_history = splat(0.0)
    highest = splat(0.0)
    for at in range(i, codes.size, work.sites.shape[1]):
        code = load(codes, at)
        log_seen, log_unseen, up, down = _both_sides(load(work.visits, (MEAN, at)))
        log_unseen = where(code > 0.0, log_unseen, 0.0)
        down = where(code > 0.0, down, 0.0)
        log_missed += log_unseen
        log_history += where(code > 1.0, log_seen, log_unseen)
        highest = maximum(code, highest)
        store(work.visits, (_SLOPE, at), where(code > 1.0, up, -down))
        store(work.visits, (_OWN, at), psi * up * down)
        for k in range(len(design)):
            store(work.hazards, (k, i), fma(down, load(design, (k, at)), load(work.hazards, (k, i))))
    return log_missed, log_history, highest


@inner
def _weigh_sites(design: np.ndarray, codes: np.ndarray, work: VisitWork, absences: np.ndarray) -> float:
    """Fill in the slopes and weights of a tile's sites and visits, given their means, and return the log likelihood."""
    value = splat(0.0)
    vectors.clear(work.hazards)
    for i in range(0, absences.size, LANES):
        log_psi, log_empty, up, down = _both_sides(load(work.sites, (MEAN, i)))
        log_missed, log_history, highest = _sum_visits(design, codes, i, exp(log_psi), work)
        seen = highest > 1.0
        found = 1.0 - minimum(exp(log_missed), 1.0)
        # Given a history of zeros, the site is occupied with probability psi q / L.
        log_hidden = log_psi + log_missed
        odds = exp(-abs(log_hidden - log_empty))
        likelier = 1.0 / (1.0 + odds)
        hidden = where(log_hidden > log_empty, likelier, odds * likelier)
        empty = where(log_hidden > log_empty, odds * likelier, likelier)
        value += where(seen, log_psi + log_history, maximum(log_hidden, log_empty) - log(likelier))
        pull = down * empty * found
        store(absences, i, where(seen, -1.0, empty * found))
        store(work.sites, (_SLOPE, i), where(seen, up, -pull))
        store(work.sites, (_OWN, i), up * pull)
        store(work.sites, (_MIXED, i), up * hidden)
        store(work.sites, (_OF_HAZARDS, i), -exp(log_empty) * hidden)
        for at in range(i, codes.size, absences.size):
            store(work.visits, (_SLOPE, at), where(seen, 1.0, hidden) * load(work.visits, (_SLOPE, at)))
    return total(value)


@inner
def _add_block(system: np.ndarray, block: np.ndarray, first: int, height: int, other: int, width: int) -> None:
    """Add `block`, the terms from `first` on by those from `other` on, to the lower triangle of `system`."""
    for a in range(height):
        for b in range(max(first + a - other, 0), width):
            system[other + b, first + a] += block[a, b]


@inner
def add_tile(
    terms: np.ndarray,
    design: np.ndarray,
    codes: np.ndarray,
    alpha: np.ndarray,
    work: VisitWork,
    system: np.ndarray,
    absences: np.ndarray,
) -> float:
    """Return a tile's log likelihood, with eta in `work.sites`, and add its expansion to `system`.

    The unknowns are the coefficients of the sites' `terms`, and then alpha. `system` has the lower triangle of the
    information, and the gradient in a last row. `absences` gets -1 where the species was seen, and elsewhere
    (1 - q) (1 - psi) / L: the probability, given the history, that it would have been seen had it been there.
    """
    moved = len(terms)
    count = len(design)
    block = work.block
    combine(alpha, design, work.visits[MEAN], False)
    value = _weigh_sites(design, codes, work, absences)
    cross(terms, work.sites[_SLOPE : _SLOPE + 1], block)
    _add_block(system, block, 0, moved, moved + count, 1)
    cross(design, work.visits[_SLOPE : _SLOPE + 1], block)
    _add_block(system, block, moved, count, moved + count, 1)
    weighted_gram(terms, work.sites[_OWN], block, 0)
    _add_block(system, block, 0, moved, 0, moved)
    weighted_gram(design, work.visits[_OWN], block, 0)
    _add_block(system, block, moved, count, moved, count)
    weighted_gram(work.hazards, work.sites[_OF_HAZARDS], block, 0)
    _add_block(system, block, moved, count, moved, count)
    for k in range(count):
        vectors.multiply(work.hazards[k], work.sites[_MIXED])
    cross(terms, work.hazards, block)
    _add_block(system, block, 0, moved, moved, count)
    return value
