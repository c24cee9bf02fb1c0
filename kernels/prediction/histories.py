"""The probabilities of detection histories at sites that a species occupies. A lane is a species."""

import numpy as np

from gjamclust_kernels.jit import lean
from gjamclust_kernels.numerics.simd import LANES, load, splat, store, where
from gjamclust_kernels.numerics.vector_normal import log_cdf


@lean
def log_histories(means: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    """Write the log probability of a history of zeros, and then of the observed one, to `out` (2, site, species).

    `means` (site, visit, species) has the probits of detection, and `codes` is 2 if seen, 1 if not, and else 0.
    """
    sites, visits, species = codes.shape
    for i in range(sites):
        for j in range(0, species, LANES):
            zeros = splat(0.0)
            observed = splat(0.0)
            for visit in range(visits):
                code = load(codes, (i, visit, j))
                mean = load(means, (i, visit, j))
                unseen = where(code > 0.0, log_cdf(-mean), 0.0)
                zeros += unseen
                observed += where(code > 1.0, log_cdf(mean), unseen)
            store(out, (0, i, j), zeros)
            store(out, (1, i, j), observed)
