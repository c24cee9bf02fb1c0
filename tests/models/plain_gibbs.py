"""A textbook Gibbs sampler for the presence models in NumPy, sharing nothing with the kernels.

It keeps all N atoms and explicit Dirichlet weights, and holds the coefficients as they are reported.
"""

import numpy as np
from scipy.special import gammaln, ndtr, ndtri

from tests.models.factor_prior import draw_rows


def gaussian(rng, precision, linear):
    """One draw per row of `linear` from N(precision^-1 linear, precision^-1). `precision` may be stacked."""
    root = np.linalg.cholesky(precision)
    white = np.linalg.solve(root, linear[..., None]) + rng.standard_normal(linear.shape)[..., None]
    return np.linalg.solve(np.swapaxes(root, -1, -2), white)[..., 0]


def wishart(rng, degrees, scatter):
    root = draw_rows(rng, scatter, int(degrees))
    return root.T @ root


def plain_gibbs(rng, y, x, factors, hyper, trend_variance, sweeps, atoms=None, alpha_prior=None):
    """Yield (beta, loadings, K) on the correlation scale. `x` is whitened. Without `atoms` the model is lvm."""
    (sites, species), terms, sign = y.shape, x.shape[1], 2 * y - 1
    labels = np.arange(species) % (atoms or species)
    atom, beta, scores = np.zeros((atoms or species, factors)), np.zeros((species, terms)), np.zeros((sites, factors))
    mean, trend, weights = np.zeros(terms), np.zeros((terms, factors)), np.ones(species)
    precision, atom_precision, alpha = np.eye(terms), np.eye(factors), 1.0
    scales = np.r_[hyper.intercept_floor, [hyper.scale] * (x.shape[1] - 1)]
    for _ in range(sweeps):
        loadings = atom[labels]
        eta = x @ beta.T + scores @ loadings.T
        z = eta - sign * ndtri(rng.random(y.shape) * ndtr(sign * eta))
        scores = gaussian(rng, np.eye(factors) + loadings.T @ loadings, (z - x @ beta.T) @ loadings)
        pull = weights[:, None] * (mean + loadings @ trend.T) @ precision
        beta = gaussian(rng, x.T @ x + weights[:, None, None] * precision, (z - scores @ loadings.T).T @ x + pull)
        quadratic = scores.T @ scores + weights[:, None, None] * (trend.T @ precision @ trend)
        linear = (z - x @ beta.T).T @ scores + weights[:, None] * (beta - mean) @ precision @ trend
        if atoms:
            shares = rng.dirichlet(alpha / atoms + np.bincount(labels, minlength=atoms)) + 1e-300
            fit = linear @ atom.T - 0.5 * np.einsum("ka,jab,kb->jk", atom, quadratic, atom)
            labels = np.argmax(np.log(shares) + fit + rng.gumbel(size=fit.shape), axis=1)
            pair, sizes = alpha * np.exp([0, rng.normal()]), np.bincount(labels)[:, None]
            density = (gammaln(sizes + pair / atoms) - gammaln(pair / atoms)).sum(axis=0) - gammaln(pair + species)
            density += gammaln(pair) + alpha_prior[0] * np.log(pair) - alpha_prior[1] * pair
            alpha = pair[int(np.log(rng.random()) < density[1] - density[0])]
        member = (labels == np.arange(len(atom))[:, None]).astype(float)
        atom = gaussian(rng, atom_precision + np.tensordot(member, quadratic, 1), member @ linear)
        atom_precision = wishart(rng, factors + 2 + len(atom), np.eye(factors) / 2 + atom.T @ atom)
        loadings = atom[labels]
        inputs = np.column_stack([np.ones(species), loadings])
        prior = np.diag(np.repeat([1 / hyper.mean_variance] + [1 / trend_variance] * factors, terms))
        system = prior + np.kron(inputs.T * weights @ inputs, precision)
        rows = gaussian(rng, system, (inputs.T * weights @ beta @ precision).ravel()).reshape(-1, terms)
        mean, trend, rest = rows[0], rows[1:].T, beta - inputs @ rows
        precision = wishart(rng, terms + hyper.degrees + species, np.diag(scales) + rest.T * weights @ rest)
        for own, floor, excess in (
            (np.s_[:1], hyper.intercept_floor, hyper.intercept_mean),
            (np.s_[1:], hyper.scale / terms, hyper.scale_mean),
        ):
            diagonal = precision.diagonal()[own]
            trial = rng.gamma(1 + len(diagonal) * (terms + hyper.degrees) / 2) / (1 / excess + diagonal.sum() / 2)
            if trial > floor:
                scales[own] = trial
        weights = rng.gamma((hyper.tail + terms) / 2, 2 / (hyper.tail + np.sum(rest @ precision * rest, axis=1)))
        spread = np.sqrt(1 + np.sum(loadings**2, axis=1, keepdims=True))
        yield beta / spread, loadings / spread, len(set(labels))
