"""A methods paragraph, from the summary of a run."""

from collections.abc import Mapping
from typing import Any

_FACTORS = "Residual correlations came from {factors} latent factor{s}"
_CLUSTERED = _FACTORS + ", with loadings shared within clusters of species (Bystrova et al. 2021), under "
_RESIDUALS = {
    "sdm": "Species were independent given the covariates",
    "lvm": _FACTORS + ", with loadings of its own for each species",
    "dp": _CLUSTERED + "a Dirichlet-multinomial prior",
    "dp_c": _CLUSTERED + "a Dirichlet-multinomial prior",
    "py_c": _CLUSTERED + "a Pitman-Yor multinomial prior (Lijoi et al. 2020)",
    "full": "The residual correlation matrix was unrestricted, with a normal prior of learned variance on the partial "
    "correlations",
    "fiedler": "The residual precision matrix had the partition form of the Fiedler prior, which favours blocks",
}
_POOLED = (
    "On centred and whitened terms, the species' coefficients shared a multivariate t prior (8 degrees of freedom) "
    "whose centre and scale matrix were learned from the data"
)
_NICHES = {
    "sdm": "",
    **dict.fromkeys(("lvm", "dp", "dp_c", "py_c"), "; the centre was linear in each species' loadings"),
    **dict.fromkeys(("full", "fiedler"), "; an added Gaussian part let correlated species have similar coefficients"),
}
_LOSSES = {"vi": "variation of information", "binder": "Binder loss"}


def methods(summary: Mapping[str, Any], formula: str, loss: str | None, max_clusters: int | None) -> str:
    """`loss` is None for a model without clusters."""
    factors, source = summary["settings"].get("factors") or 0, summary["source"]
    versions = ", ".join(dict.fromkeys(str(environment["gjamclust"]) for environment in summary["environments"]))
    responses = ", ".join(f"{count:,} {name}" for name, count in summary["responses"].items())
    text = [
        f"We fitted a multivariate probit joint species distribution model ({summary['model']} in gjamclust "
        f"{versions}) to {summary['species']:,} species (responses: {responses}) at {summary['sites']:,} sites, "
        + ("with an intercept and no covariates." if len(summary["terms"]) == 1 else f"with the formula {formula}.")
    ]
    if source.get("where"):
        text.append(f"The sites were those with {source['where']}.")
    if dropped := source.get("dropped_species"):
        reasons = "; ".join(dict.fromkeys(reason for _, reason in dropped))
        text.append(f"We left out {len(dropped):,} other species ({reasons}).")
    if source.get("binarize"):
        text.append("Values were reduced to presence and absence.")
    if source.get("effort"):
        text.append(f"Counts were scaled by sampling effort ({source['effort']}).")
    residuals = _RESIDUALS[summary["model"]].format(factors=factors, s="s" * (factors > 1))
    text += [
        f"{residuals}{_prior(summary['prior']) if 'prior' in summary else ''}.",
        f"{_POOLED}{_NICHES[summary['model']]}.",
        "Sites were assumed independent given the covariates: the model has no spatial, temporal or plot effect.",
        f"We ran {summary['chains']} MCMC chain{'s' * (summary['chains'] > 1)} (seed {summary['seed']}), discarded "
        f"{summary['warmup']:,} sweeps of each, and then stored one sweep in {summary['thin']:,}, for "
        f"{summary['draws']:,} draws a chain.",
        f"The run {'met' if summary['converged'] else 'did NOT meet'} the convergence rule: "
        f"{summary['convergence']['rule']} (rank-normalised; Vehtari et al. 2021).",
    ]
    if loss:
        cap = f", among those with at most {max_clusters} clusters" if max_clusters else ""
        text.append(
            f"The reported partition is the one with the least posterior expected {_LOSSES[loss]} that a local "
            f"search found{cap} (Wade and Ghahramani 2018)."
        )
    return " ".join([*text, "Coefficients are on the correlation scale, and intervals are central 95% intervals."])


def _prior(prior: Mapping[str, Any]) -> str:
    if prior["alpha"] is None:
        alpha = f"a Gamma(shape {prior['alpha_shape']:.4g}, rate {prior['alpha_rate']:.4g}) prior on its concentration"
    else:
        alpha = f"concentration {prior['alpha']:.4g}"
    discount = f" and discount {prior['discount']:.3g}" if prior["discount"] else ""
    return (
        f" on {prior['atoms']:,} atoms with {alpha}{discount}, which gives the number of clusters a prior mean of "
        f"{prior['mean']:.4g} and a standard deviation of {prior['variance'] ** 0.5:.3g}"
    )
