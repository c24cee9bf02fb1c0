"""The errors of LOO and of conditional predictions at some of a run's sites, against a much finer cubature.

The coarse cubature has the points that a prediction by cubature would take for this run.
"""

import argparse
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gjamclust
from benchmarks.common import CONFIGS, table
from gjamclust.posterior.conditional import particle_count
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.parameters import Posterior
from gjamclust.posterior.site_effects.fitted import own_sites
from gjamclust.prediction.loo import log_likelihood, smoothed_loo
from gjamclust.prediction.predictor import Predictor

_FINER = 16


def _errors(task: str, compute: Callable[[int | None, int], np.ndarray], coarse: int) -> list[dict[str, Any]]:
    """`compute` takes the particles and a seed."""
    fine = compute(_FINER * coarse, 1)
    rows = []
    for method, particles in {"default": None, f"cubature, {coarse} points": coarse}.items():
        start = time.process_time()
        errors = compute(particles, 0) - fine
        figures = {"mean error": errors.mean(), "rms": np.sqrt(np.mean(errors**2)), "largest": np.abs(errors).max()}
        rows.append({"task": task, "method": method, **figures, "CPU s": time.process_time() - start})
    return rows


def measure(fit: gjamclust.Fit, count: int) -> list[dict[str, Any]]:
    rows = np.linspace(0, len(fit.community.values) - 1, count).astype(int)
    sites = own_sites(fit.community).take(rows)
    values = fit.community.values[rows]
    many = Posterior(fit.community, fit.draws, 1000)
    few = Posterior(fit.community, fit.draws, 200)
    observed = ObservedValues(many.responses, sites, values)

    def elpd(particles: int | None, seed: int) -> np.ndarray:
        blocks = [log_likelihood(observed, block, len(block), (seed,), particles) for block in many.blocks()]
        return smoothed_loo(np.concatenate(blocks))[0]

    def chances(particles: int | None, seed: int) -> np.ndarray:
        return Predictor(few, seed, particles).average(sites, ("presence",), values)["presence"]

    points = particle_count(values.shape[1], many.factors, None, 64)
    return _errors("a site's elpd", elpd, points) + _errors(
        "presence given the others", chances, Predictor(few).particles
    )


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", help="Default: a new fit of the Bauges training sites.")
    parser.add_argument("--sites", type=int, default=32)
    options = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    fit = gjamclust.load(options.run) if options.run else gjamclust.fit(config=CONFIGS / "bauges.toml", draws=250)
    rows = measure(fit, options.sites)
    print(table(rows))
    return {"rows": rows}


if __name__ == "__main__":
    main(None)
