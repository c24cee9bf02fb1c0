"""Blocks of variables: the constants of their prior, and spectral clustering (Ng, Jordan and Weiss 2002)."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, ward

from gjamclust.models.sampler import State
from gjamclust_kernels.matrix.fiedler import BlockConstants

BLOCK_CONSTANTS = BlockConstants(concentration=1.0, level_shape=2.0, inside_rate=0.8, outside_rate=0.08)
"""The constants of the partition form's prior in a new run."""

MOST_BLOCKS = 8
"""The most blocks that the largest gap can give."""

_STARTS = (2, 3, 5, 8)


def spectral_blocks(weights: np.ndarray, count: int | None = None) -> np.ndarray:
    """Label the nodes of a weighted graph from 0, in order of first appearance. The diagonal is ignored.

    Without a `count`, it is put at the largest gap among the lowest eigenvalues of the normalised Laplacian.
    """
    size = len(weights)
    if size == 1:
        return np.zeros(1, np.int64)
    weights = (np.abs(weights) + 1e-6) * (1 - np.eye(size))
    root = np.sqrt(weights.sum(axis=1))
    values, vectors = np.linalg.eigh(np.eye(size) - weights / np.outer(root, root))
    count = count or int(np.argmax(np.diff(values[: MOST_BLOCKS + 1]))) + 1
    rows = vectors[:, :count] / np.linalg.norm(vectors[:, :count], axis=1, keepdims=True)
    return cut_tree(ward(rows), n_clusters=count)[:, 0].astype(np.int64)


def starting_blocks(scatter: np.ndarray, chain: int) -> State:
    """Return the first labels and levels of the partition form. Chains start from different numbers of blocks."""
    squares = np.maximum(np.diag(scatter), 1e-12)
    count = min(_STARTS[chain % len(_STARTS)], len(scatter))
    return {"labels": spectral_blocks(scatter**2 / np.outer(squares, squares), count), "levels": np.array([2.0, 12.0])}
