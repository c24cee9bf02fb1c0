"""Brownian motion on a tree, in time linear in its size.

Species j has y_j = a_j + u_j. The inherited part a is 0 at the root, and gains variance zeta l along a branch of
length l. The species' own part u_j has variance (1 - zeta) / w_j. So a column of y has the covariance

    K = zeta C + (1 - zeta) diag(1 / w),   where C is shared branch length.

The pass up the tree is that of Felsenstein (1973).
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, lean
from gjamclust_kernels.numerics.linalg import solve_upper
from gjamclust_kernels.numerics.random import normal


class Tree(NamedTuple):
    """Each node's parent and branch length.

    The species with data come first, children before parents, the root last.
    """

    parents: np.ndarray
    lengths: np.ndarray


class Messages(NamedTuple):
    """What the species below each node say of its a: as much as one observation with this mean and variance."""

    means: np.ndarray
    """(node, column). The caller puts the data in the species' rows, which the passes leave alone."""
    variances: np.ndarray
    """Infinite for a node with no data below it."""
    row: np.ndarray
    """Working space."""


def new_messages(tree: Tree, columns: int) -> Messages:
    """Allocate the messages of a tree, for data with this many columns."""
    nodes = len(tree.parents)
    return Messages(np.zeros((nodes, columns)), np.zeros(nodes), np.zeros(columns))


@lean
def pass_up(tree: Tree, signal: float, weights: np.ndarray, messages: Messages, cross: np.ndarray) -> float:
    """Set the lower triangle of `cross` to Y'K^-1 Y, for as many columns as it has. Return log det K."""
    means = messages.means
    variances = messages.variances
    contrast = messages.row
    columns = len(cross)
    root = len(variances) - 1
    for j in range(len(weights)):
        variances[j] = (1.0 - signal) / weights[j]
    for node in range(len(weights), root):
        variances[node] = math.inf
    variances[root] = 0.0
    for a in range(columns):
        means[root, a] = 0.0
        for b in range(a + 1):
            cross[a, b] = 0.0
    log_det = 0.0
    product = 1.0
    for node in range(root):
        parent = tree.parents[node]
        sent = variances[node] + signal * tree.lengths[node]
        held = variances[parent]
        if sent == math.inf:
            continue
        if held == math.inf:
            variances[parent] = sent
            for a in range(columns):
                means[parent, a] = means[node, a]
            continue
        precision = 1.0 / (held + sent)
        variances[parent] = held * sent * precision
        for a in range(columns):
            contrast[a] = means[node, a] - means[parent, a]
            weighted = precision * contrast[a]
            means[parent, a] += held * weighted
            for b in range(a + 1):
                cross[a, b] += weighted * contrast[b]
        product *= held + sent
        if not 1e-100 < product < 1e100:
            log_det += math.log(product)
            product = 1.0
    return log_det + math.log(product)


@inline
def draw_noise(stream: np.ndarray, factor: np.ndarray, out: np.ndarray) -> None:
    """Set the start of `out` to a draw from N(0, V), where `factor` is the Cholesky factor of V^-1."""
    for a in range(len(factor)):
        out[a] = normal(stream)
    solve_upper(factor, out, len(factor))


@lean
def draw_down(
    stream: np.ndarray, tree: Tree, signal: float, messages: Messages, factor: np.ndarray, inherited: np.ndarray
) -> None:
    """Draw a at every node given the data, into `inherited`. `pass_up` must come first.

    The columns of the data have the covariance V of `draw_noise`.
    """
    noise = messages.row
    root = len(inherited) - 1
    for a in range(len(factor)):
        inherited[root, a] = 0.0
    for node in range(root - 1, -1, -1):
        parent = tree.parents[node]
        gained = signal * tree.lengths[node]
        pull = gained / (gained + messages.variances[node])
        spread = math.sqrt(gained * (1.0 - pull))
        if spread > 0.0:
            draw_noise(stream, factor, noise)
        for a in range(len(factor)):
            above = inherited[parent, a]
            inherited[node, a] = above + pull * (messages.means[node, a] - above) + spread * noise[a]
