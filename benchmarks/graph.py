"""The Fiedler graphical model beside scikit-learn's GraphicalLassoCV, on simulated truths with and without blocks.

python -m benchmarks.graph [--seeds 10] [--spectral]
"""

import argparse
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.spatial.distance import squareform
from sklearn.covariance import GraphicalLassoCV
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import table
from gjamclust.graphical.delta import choose_delta
from gjamclust.graphical.result import precision_estimate
from gjamclust.graphical.sampler import GraphModel
from gjamclust.models.blocks import spectral_blocks
from gjamclust.models.sampler import Schedule

SIZE, ROWS, FIRST_SEED = 24, (30, 100), 52_000
CHAINS, DRAWS, SCHEDULE = 4, 200, Schedule(warmup=300, thin=5)


def _wishart(rng: np.random.Generator, degrees: int, size: int) -> np.ndarray:
    factor = rng.normal(size=(size, degrees))
    return factor @ factor.T


def _ring(rng: np.random.Generator) -> np.ndarray:
    neighbours = np.roll(np.eye(SIZE), 1, axis=0)
    return np.eye(SIZE) - 0.4 * (neighbours + neighbours.T)


TRUTHS: dict[str, tuple[Callable[[np.random.Generator], np.ndarray], Sequence[int]]] = {
    "4 Wishart blocks of 6": (lambda rng: block_diag(*(_wishart(rng, 12, 6) for _ in range(4))), (6, 6, 6, 6)),
    "blocks of 4, 8, 12": (lambda rng: np.linalg.inv(block_diag(*(1 + np.eye(k) for k in (4, 8, 12)))), (4, 8, 12)),
    "ring": (_ring, (SIZE,)),
    "dense Wishart": (lambda rng: _wishart(rng, 2 * SIZE, SIZE), (SIZE,)),
}
"""Each has a way to draw its precision matrix, and the sizes of its blocks."""


def kl_loss(covariance: np.ndarray, precision: np.ndarray) -> float:
    product = covariance @ precision
    return float(np.trace(product) - np.linalg.slogdet(product)[1] - len(product)) / 2


def lasso(values: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The precision matrix and the partial correlations, from the same centred and scaled columns as ours."""
    spread = values.std(axis=0, ddof=1)
    with warnings.catch_warnings(action="ignore"):  # Its solver warns at the smallest penalties of its grid.
        precision = GraphicalLassoCV().fit(values / spread).precision_
    root = np.sqrt(np.diag(precision))
    return precision / np.outer(spread, spread), -precision / np.outer(root, root)


def fiedler(values: np.ndarray, seed: int, delta: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    model = GraphModel.build(values, [""] * SIZE, delta)
    sweeps = SCHEDULE.sweeps_for(DRAWS)
    chains = [model.advance(model.init(seed, chain), sweeps, SCHEDULE)[1] for chain in range(CHAINS)]
    draws = {name: np.stack([chain[name] for chain in chains]) for name in model.variables}
    return precision_estimate(draws), squareform(draws["partial_correlation"].mean(axis=(0, 1)))


def spectral(values: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    return fiedler(values, seed, choose_delta(values, seed)[0])


def compare(truth: str, rows: int, seed: int, methods: dict[str, Callable[..., Any]]) -> list[dict[str, Any]]:
    rng = np.random.default_rng([seed, rows])
    draw, sizes = TRUTHS[truth]
    covariance = np.linalg.inv(draw(rng))
    covariance /= np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    values = rng.multivariate_normal(np.zeros(SIZE), covariance, rows, method="cholesky")
    labels, results = np.repeat(np.arange(len(sizes)), sizes), []
    for method, fit in methods.items():
        start = time.process_time()
        precision, partial = fit(values, seed)
        scores = {
            "seconds": time.process_time() - start,
            "kl": kl_loss(covariance, precision),
            "ari_k_given": adjusted_rand_score(labels, spectral_blocks(partial, len(sizes))),
            "ari_k_from_gap": adjusted_rand_score(labels, spectral_blocks(partial)),
        }
        results.append({"truth": truth, "rows": rows, "seed": seed, "method": method, **scores})
    return results


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--spectral", action="store_true", help="Also fit the spectral form, which is far slower.")
    args = parser.parse_args(argv)
    methods = {"lasso": lasso, "partition": fiedler} | ({"spectral": spectral} if args.spectral else {})
    cases = [(truth, rows, FIRST_SEED + seed) for truth in TRUTHS for rows in ROWS for seed in range(args.seeds)]
    runs = pd.DataFrame([result for case in cases for result in compare(*case, methods)])
    means = runs.drop(columns="seed").groupby(["truth", "rows", "method"], sort=False).mean()
    loss = runs.pivot(index=["truth", "rows", "seed"], columns="method", values="kl")
    excess = loss.sub(loss["lasso"], axis=0).groupby(["truth", "rows"])
    means["kl_minus_lasso"], means["se"] = excess.mean().stack(), excess.sem().stack()
    ratio = means["kl"].xs("partition", level="method") / means["kl"].xs("lasso", level="method")
    met = all(value < (1 if len(TRUTHS[truth][1]) > 1 else 1.25) for (truth, _), value in ratio.items())
    rows = means.reset_index().to_dict("records")
    print(table(rows))
    print(f"KL below the lasso's with blocks, and at most 25% above it without: {'yes' if met else 'NO'}")
    return {"rows": rows, "target_met": met}


if __name__ == "__main__":
    main(None)
