"""The Markov network by brute force, sharing no code with the package."""

import itertools

import numpy as np
from scipy import special, stats


def statistics(presences, row):
    """T of each community at a site with this row of the design."""
    columns = [x * y for x in row for y in presences.T] + [a * b for a, b in itertools.combinations(presences.T, 2)]
    return np.array(columns, dtype=float).T


def communities(species):
    return np.array(list(itertools.product([0, 1], repeat=species)))


def moments(theta, species, row):
    """log Z, E[T] and Cov[T] at one site."""
    table = statistics(communities(species), row)
    chance = special.softmax(table @ theta)
    mean = chance @ table
    return special.logsumexp(table @ theta), mean, ((table - mean).T * chance) @ (table - mean)


def log_posterior(thetas, presences, design, scale=2.0):
    """For each row of `thetas`."""
    total = stats.logistic.logpdf(thetas, scale=scale).sum(axis=-1)
    for row in np.unique(design, axis=0):
        here = presences[(design == row).all(axis=1)]
        log_z = special.logsumexp(thetas @ statistics(communities(here.shape[1]), row).T, axis=-1)
        total += thetas @ statistics(here, row).sum(axis=0) - len(here) * log_z
    return total
