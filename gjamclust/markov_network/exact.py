"""The exact likelihood: sums over all 2^S states of a site, as matrix products. T are a state's statistics.

For one site, split the species in three groups, with states u, v and w. The weight of a state is then
A[u, v] B[v, w] C[w, u], so the joint law of two groups is one table times the product of the other two.
That takes 2^S multiplications, but only about 2^(2S/3) exponentials and as much memory.

With covariates Z differs by site. Split the species in halves with states u and v, and let K[u, v] be the weights
at the mean alpha. Site s multiplies them by A[s, u] C[s, v], so three matrix products serve all sites at once.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from gjamclust.machine import slices
from gjamclust.markov_network.parameters import pack, pairs, total_statistics, unpack

SMALLEST_SUM = 1e-250
"""A sum of scaled weights below this may have lost terms to underflow."""
TILE = 1 << 20
"""The number of states whose weights are held at once when they are summed in logs."""


@functools.cache
def _all_states(species: int) -> np.ndarray:
    """Return all 2^S states of so many species. Row m holds the bits of m, lowest first."""
    return ((np.arange(1 << species)[:, None] >> np.arange(species)) & 1).astype(float)


@functools.cache
def _monomials(species: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the products of up to four species at each state, and the column of each bit mask.

    The columns go by degree: the empty product, then the single species in order.
    """
    masks = np.arange(1 << species)
    order = np.argsort(np.bitwise_count(masks), kind="stable")
    kept = order[np.bitwise_count(order) <= 4]
    return ((masks[:, None] & kept) == kept).astype(float), np.argsort(order)


def _product_masks(species: int) -> np.ndarray:
    """Return the species in each entry of T T', as bit masks."""
    first, second = pairs(species)
    masks = np.concatenate([1 << np.arange(species), (1 << first) | (1 << second)])
    return masks[:, None] | masks


def _own_terms(alpha: np.ndarray, beta: np.ndarray, group: slice) -> np.ndarray:
    """Return the log weight of each state of a group of species, without its interactions with other groups."""
    states = _all_states(group.stop - group.start)
    return np.vecdot(states @ (0.5 * beta[group, group]) + alpha[group], states)


@functools.cache
def _groups(species: int) -> list[slice]:
    """Return three nearly equal groups of the species."""
    return [slice(*ends) for ends in itertools.pairwise(species * part // 3 for part in range(4))]


@functools.cache
def _lookups(species: int) -> list[tuple[np.ndarray, tuple[np.ndarray, ...]]]:
    """Return, for each of the three tables, the entries of E[T T'] that it gives and where it finds them.

    An entry has at most four species, so some group holds at most one of them.
    """
    masks, groups = _product_masks(species), _groups(species)
    parts = [(masks & ((1 << group.stop) - 1)) >> group.start for group in groups]
    columns = [_monomials(group.stop - group.start)[1][part] for group, part in zip(groups, parts, strict=True)]
    shares = [np.bitwise_count(parts[g - 1]) <= 1 for g in range(3)]
    return [(share, tuple(columns[h][share] for h in (g - 1, g, g - 2))) for g, share in enumerate(shares)]


class StateLaw:
    """The distribution of the states at one site. Table g joins group g, in its rows, to the next group."""

    def __init__(self, alpha: np.ndarray, beta: np.ndarray) -> None:
        self._species, self._groups = alpha.size, _groups(alpha.size)
        self._states = [_all_states(group.stop - group.start) for group in self._groups]
        self._logs, scale = [], 0.0
        for g, group in enumerate(self._groups):
            table = self._states[g] @ beta[group, self._groups[g - 2]] @ self._states[g - 2].T
            table += _own_terms(alpha, beta, group)[:, None]
            top = table.max()
            table -= top
            scale += top
            self._logs.append(table)
        self._tables = [np.exp(table) for table in self._logs]
        self._first = self._weights(0, slice(None))
        self._total = float(self._first.sum())
        self._in_logs = self._total < SMALLEST_SUM
        if self._in_logs:
            self._log_total = logsumexp([logsumexp(tile) for tile in self._log_weights(0, slice(None))])
        else:
            self._log_total = math.log(self._total)
        self.log_z = float(scale + self._log_total)

    def _weights(self, g: int, kept: Any) -> np.ndarray:
        """Return the weight of each cell of table g, summed over the `kept` states of the third group."""
        return self._tables[g] * (self._tables[g - 1][kept].T @ self._tables[g - 2][:, kept].T)

    def _log_weights(self, g: int, kept: Any) -> Iterator[np.ndarray]:
        """Yield the log weights of all states with the third group in a `kept` one, as tiles of (kept, row, column)."""
        rows, columns = self._logs[g - 1][kept], self._logs[g - 2][:, kept].T
        for block in slices(len(rows), TILE // self._logs[g].size):
            yield self._logs[g] + rows[block, :, None] + columns[block, None, :]

    def _joint(self, g: int, kept: Any = None) -> np.ndarray:
        """Return the probability of each cell of table g, with the third group in one of the `kept` states."""
        rows = slice(None) if kept is None else kept
        if self._in_logs:
            return functools.reduce(np.add, (np.exp(t - self._log_total).sum(0) for t in self._log_weights(g, rows)))
        return (self._first if g == 0 and kept is None else self._weights(g, rows)) / self._total

    def mean(self) -> np.ndarray:
        """Return E[T], without covariates."""
        both = np.empty((self._species, self._species))
        for g, group in enumerate(self._groups):
            joint, states, following = self._joint(g), self._states[g], self._groups[g - 2]
            both[group, group] = (states.T * joint.sum(axis=1)) @ states
            both[group, following] = between = states.T @ joint @ self._states[g - 2]
            both[following, group] = between.T
        return pack(both.diagonal(), both)

    def products(self) -> np.ndarray:
        """Return E[T T'], without covariates."""
        lookups = _lookups(self._species)
        result = np.empty(lookups[0][0].shape)
        for g, (share, places) in enumerate(lookups):
            rows, columns = (_monomials(self._states[h].shape[1])[0] for h in (g, g - 2))
            present = [None, *(self._states[g - 1].T > 0)]
            result[share] = np.array([rows.T @ (self._joint(g, kept) @ columns) for kept in present])[places]
        return result


_TABLE_SPECIES = 22
"""K takes 32 MB here. With more species, the sites are summed one by one."""
_BLOCK_CELLS = 1 << 20


class SiteSums(NamedTuple):
    """log Z, E[T] and Cov[T], each summed over sites. Those past the order that was asked for are None."""

    log_z: float
    mean: np.ndarray | None = None
    covariance: np.ndarray | None = None


def _covariance(
    design: np.ndarray, counts: np.ndarray, means: np.ndarray, products: np.ndarray, species: int
) -> np.ndarray:
    """Return Cov[T] with covariates, summed over the sites, from moments of the T that has none.

    `means` holds E[T] by site, and `products[k]` the sum of E[T T'] over sites, weighted by term k.
    """
    terms, (first, second) = design.shape[1], pairs(species)
    split = terms * species
    crossed = (counts[:, None, None] * design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    sums_by_terms = (crossed.T @ means).reshape(terms, terms, -1)
    both = np.empty((terms, terms, species, species))
    both[:, :, range(species), range(species)] = sums_by_terms[:, :, :species]
    both[:, :, first, second] = both[:, :, second, first] = sums_by_terms[:, :, species:]
    mixed = products[:, :species, species:].reshape(split, -1)
    result = np.block(
        [[both.transpose(0, 2, 1, 3).reshape(split, split), mixed], [mixed.T, products[0, species:, species:]]]
    )
    rows = np.hstack([(design[:, :, None] * means[:, None, :species]).reshape(-1, split), means[:, species:]])
    rows *= np.sqrt(counts)[:, None]
    return result - rows.T @ rows


def _one_site(gamma: np.ndarray, beta: np.ndarray, row: np.ndarray, count: float, order: int) -> SiteSums:
    """Return the sums, up to this `order`, over `count` sites that share one `row` of the design."""
    law, species = StateLaw(row @ gamma, beta), len(beta)
    if order == 0:
        return SiteSums(count * law.log_z)
    mean = law.mean()
    total = count * np.concatenate([(row[:, None] * mean[:species]).ravel(), mean[species:]])
    if order == 1:
        return SiteSums(count * law.log_z, total)
    products = count * row[:, None, None] * law.products()
    return SiteSums(count * law.log_z, total, _covariance(row[None], np.array([count]), mean[None], products, species))


@functools.cache
def _places(species: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the monomial of each half of the species in each entry of T T'."""
    masks, half = _product_masks(species), species // 2
    return _monomials(half)[1][masks & ((1 << half) - 1)], _monomials(species - half)[1][masks >> half]


class _SharedTable:
    """K, and the sums over a block of sites that it gives."""

    def __init__(self, gamma: np.ndarray, beta: np.ndarray, mean_row: np.ndarray) -> None:
        self.gamma, self.beta, self.centre = gamma, beta, mean_row @ gamma
        self.halves = left, right = slice(0, len(beta) // 2), slice(len(beta) // 2, len(beta))
        self.states = _all_states(left.stop), _all_states(right.stop - right.start)
        table = self.states[0] @ beta[left, right] @ self.states[1].T
        table += _own_terms(self.centre, beta, left)[:, None]
        table += _own_terms(self.centre, beta, right)
        self.top = table.max()
        table -= self.top
        self.table = np.exp(table, out=table)

    def site_sums(self, design: np.ndarray, counts: np.ndarray, order: int) -> Iterator[SiteSums]:
        """Yield sums, up to this `order`, that add up to those over `counts` sites at each row of `design`."""
        (left, right), (u, v), species = self.halves, self.states, len(self.beta)
        shift = design @ self.gamma - self.centre
        gain = np.maximum(shift, 0.0)
        a = np.exp(shift[:, left] @ u.T - gain[:, left].sum(axis=1, keepdims=True))
        c = np.exp(shift[:, right] @ v.T - gain[:, right].sum(axis=1, keepdims=True))
        left_law = a * (c @ self.table.T)
        z = left_law.sum(axis=1)
        lost = z < SMALLEST_SUM
        for site in np.flatnonzero(lost):
            yield _one_site(self.gamma, self.beta, design[site], counts[site], order)
        z[lost], counts = 1.0, np.where(lost, 0.0, counts)
        log_z = float(counts @ (np.log(z) + gain.sum(axis=1) + self.top))
        if order == 0:
            yield SiteSums(log_z)
            return

        a /= z[:, None]
        left_law /= z[:, None]
        right_law = c * (a @ self.table)
        joint = self.table * ((a.T * counts) @ c)
        both = np.zeros((species, species))
        both[left, left] = (u.T * joint.sum(axis=1)) @ u
        both[right, right] = (v.T * joint.sum(axis=0)) @ v
        both[left, right] = u.T @ joint @ v
        mean = pack((design.T * counts) @ np.hstack([left_law @ u, right_law @ v]), both)
        if order == 1:
            yield SiteSums(log_z, mean)
            return

        by_site = np.zeros((len(design), species, species))
        for half, states, law in ((left, u, left_law), (right, v, right_law)):
            by_site[:, half, half] = np.tensordot(law, states[:, :, None] * states[:, None, :], axes=1)
        for i, present in enumerate(u.T > 0):
            by_site[:, i, right] = (c * (a[:, present] @ self.table[present])) @ v
        first, second = pairs(species)
        means = np.hstack([by_site.diagonal(axis1=1, axis2=2), by_site[:, first, second]])
        rows, columns = _monomials(u.shape[1])[0], _monomials(v.shape[1])[0]
        products = []
        for k, term in enumerate(design.T):
            weighted = joint if k == 0 else self.table * ((a.T * (counts * term)) @ c)
            products.append((rows.T @ weighted @ columns)[_places(species)])
        yield SiteSums(log_z, mean, _covariance(design, counts, means, np.array(products), species))


def site_sums(theta: np.ndarray, species: int, design: np.ndarray, counts: np.ndarray, order: int) -> SiteSums:
    """Return log Z, and E[T] from order 1 and Cov[T] at order 2, summed over `counts` sites at each row of `design`.

    The first column of `design` is 1.
    """
    gamma, beta = unpack(theta, species)
    if len(design) == 1:
        return _one_site(gamma, beta, design[0], counts[0], order)
    parts: Iterator[SiteSums]
    if species > _TABLE_SPECIES or len(design) << 16 <= 1 << species:
        parts = (_one_site(gamma, beta, row, count, order) for row, count in zip(design, counts, strict=True))
    else:
        table = _SharedTable(gamma, beta, counts @ design / counts.sum())
        step = _BLOCK_CELLS // max(len(table.states[1]), theta.size, design.shape[1] ** 2)
        blocks = slices(len(design), step)
        parts = (part for rows in blocks for part in table.site_sums(design[rows], counts[rows], order))
    total = list(next(parts))
    for part in parts:
        for k in range(order + 1):
            total[k] += part[k]  # type: ignore[operator]
    return SiteSums(*total)  # type: ignore[arg-type]


class Likelihood:
    """The exact log likelihood of a survey, t'theta - sum of log Z. Sites with equal covariates are merged."""

    def __init__(self, presences: np.ndarray, design: np.ndarray) -> None:
        self.species = presences.shape[1]
        self.observed = total_statistics(presences, design)
        self.design, counts = np.unique(design, axis=0, return_counts=True)
        self.counts = counts.astype(float)

    def value(self, theta: np.ndarray) -> float:
        return float(self.observed @ theta) - site_sums(theta, self.species, self.design, self.counts, 0).log_z

    def value_and_gradient(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        log_z, mean, _ = site_sums(theta, self.species, self.design, self.counts, 1)
        return float(self.observed @ theta) - log_z, self.observed - mean

    def gradient_and_information(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, mean, covariance = site_sums(theta, self.species, self.design, self.counts, 2)
        assert covariance is not None
        return self.observed - mean, covariance
