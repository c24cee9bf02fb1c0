"""The methods as a paper would give them: a paragraph, a supplementary one, and the sources that the two cite."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from gjamclust.posterior.associations import SUPPORT
from gjamclust.posterior.clusters.grouping import Grouping
from gjamclust.posterior.clusters.guilds import Guilds
from gjamclust.posterior.clusters.partition import Partition
from gjamclust.report.catalogue import RunFigures
from gjamclust.wording import counted

SOURCES = {
    "Binder 1978": "Binder, D. A. (1978). Bayesian cluster analysis. Biometrika 65, 31-38.",
    "Bystrova et al. 2021": (
        "Bystrova, D., Poggiato, G., Bektaş, B., Arbel, J., Clark, J. S., Guglielmi, A. and Thuiller, W. (2021). "
        "Clustering species with residual covariance matrix in joint species distribution models. Frontiers in "
        "Ecology and Evolution 9, 601384."
    ),
    "Chib and Greenberg 1998": (
        "Chib, S. and Greenberg, E. (1998). Analysis of multivariate probit models. Biometrika 85, 347-361."
    ),
    "Clark et al. 2017": (
        "Clark, J. S., Nemergut, D., Seyednasrollah, B., Turner, P. J. and Zhang, S. (2017). Generalized joint "
        "attribute modeling for biodiversity analysis: median-zero, multivariate, multifarious data. Ecological "
        "Monographs 87, 34-56."
    ),
    "Cragg 1971": (
        "Cragg, J. G. (1971). Some statistical models for limited dependent variables with application to the demand "
        "for durable goods. Econometrica 39, 829-844."
    ),
    "Dhillon and Modha 2001": (
        "Dhillon, I. S. and Modha, D. S. (2001). Concept decompositions for large sparse text data using clustering. "
        "Machine Learning 42, 143-175."
    ),
    "Dorazio and Royle 2005": (
        "Dorazio, R. M. and Royle, J. A. (2005). Estimating size and composition of biological communities by modeling "
        "the occurrence of species. Journal of the American Statistical Association 100, 389-398."
    ),
    "Dunn and Smyth 1996": (
        "Dunn, P. K. and Smyth, G. K. (1996). Randomized quantile residuals. Journal of Computational and Graphical "
        "Statistics 5, 236-244."
    ),
    "Gower 1975": "Gower, J. C. (1975). Generalized Procrustes analysis. Psychometrika 40, 33-51.",
    "Guinness 2018": (
        "Guinness, J. (2018). Permutation and grouping methods for sharpening Gaussian process approximations. "
        "Technometrics 60, 415-429."
    ),
    "Hubert and Arabie 1985": (
        "Hubert, L. and Arabie, P. (1985). Comparing partitions. Journal of Classification 2, 193-218."
    ),
    "Kowal and Canale 2020": (
        "Kowal, D. R. and Canale, A. (2020). Simultaneous transformation and rounding (STAR) models for "
        "integer-valued data. Electronic Journal of Statistics 14, 1744-1772."
    ),
    "Lijoi et al. 2020": (
        "Lijoi, A., Prünster, I. and Rigon, T. (2020). The Pitman-Yor multinomial process for mixture modelling. "
        "Biometrika 107, 891-906."
    ),
    "MacKenzie et al. 2002": (
        "MacKenzie, D. I., Nichols, J. D., Lachman, G. B., Droege, S., Royle, J. A. and Langtimm, C. A. (2002). "
        "Estimating site occupancy rates when detection probabilities are less than one. Ecology 83, 2248-2255."
    ),
    "Meilă 2007": (
        "Meilă, M. (2007). Comparing clusterings: an information based distance. Journal of Multivariate Analysis 98, "
        "873-895."
    ),
    "Moran 1950": "Moran, P. A. P. (1950). Notes on continuous stochastic phenomena. Biometrika 37, 17-23.",
    "Ovaskainen et al. 2017": (
        "Ovaskainen, O., Tikhonov, G., Norberg, A., Blanchet, F. G., Duan, L., Dunson, D., Roslin, T. and Abrego, N. "
        "(2017). How to make more out of community data? A conceptual framework and its implementation as models and "
        "software. Ecology Letters 20, 561-576."
    ),
    "Pollock et al. 2014": (
        "Pollock, L. J., Tingley, R., Morris, W. K., Golding, N., O'Hara, R. B., Parris, K. M., Vesk, P. A. and "
        "McCarthy, M. A. (2014). Understanding co-occurrence by modelling species simultaneously with a joint species "
        "distribution model (JSDM). Methods in Ecology and Evolution 5, 397-406."
    ),
    "Taylor-Rodríguez et al. 2017": (
        "Taylor-Rodríguez, D., Kaufeld, K., Schliep, E. M., Clark, J. S. and Gelfand, A. E. (2017). Joint species "
        "distribution modeling: dimension reduction using Dirichlet processes. Bayesian Analysis 12, 939-967."
    ),
    "Tjur 2009": (
        "Tjur, T. (2009). Coefficients of determination in logistic regression models. A new proposal: the "
        "coefficient of discrimination. The American Statistician 63, 366-372."
    ),
    "Tobler et al. 2019": (
        "Tobler, M. W., Kéry, M., Hui, F. K. C., Guillera-Arroita, G., Knaus, P. and Sattler, T. (2019). Joint species "
        "distribution models with species correlations and imperfect detection. Ecology 100, e02754."
    ),
    "Vecchia 1988": (
        "Vecchia, A. V. (1988). Estimation and model identification for continuous spatial processes. Journal of the "
        "Royal Statistical Society B 50, 297-312."
    ),
    "Vehtari et al. 2017": (
        "Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using leave-one-out "
        "cross-validation and WAIC. Statistics and Computing 27, 1413-1432."
    ),
    "Vehtari et al. 2021": (
        "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Bürkner, P.-C. (2021). Rank-normalization, folding, "
        "and localization: an improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16, 667-718."
    ),
    "Wade and Ghahramani 2018": (
        "Wade, S. and Ghahramani, Z. (2018). Bayesian cluster analysis: point estimation and credible balls. Bayesian "
        "Analysis 13, 559-626."
    ),
    "Ward 1963": (
        "Ward, J. H. (1963). Hierarchical grouping to optimize an objective function. Journal of the American "
        "Statistical Association 58, 236-244."
    ),
}
"""Each source, by the words that cite it."""
_LOSSES = {"vi": "variation of information (Meilă 2007)", "binder": "Binder loss (Binder 1978)"}
_GROUPED_BY = {
    "associations": "their residual correlations",
    "niche": "their responses to the covariates",
    "both": "their responses to the covariates and their residual correlations",
}
_ITEMS = {
    "coefficient_grid": (
        "Coefficients were standardised to residual standard deviations for one standard deviation of a term, beyond "
        "what simpler terms explain of it."
    ),
    "correlation": f"A residual correlation counted as supported if {SUPPORT}.",
    "shared_responses": "Correlations due to shared responses followed Pollock et al. (2014).",
    "ordination": "For the ordination, the draws were turned onto common axes by Procrustes analysis (Gower 1975).",
    "group_agreement": "Groupings were compared by the adjusted Rand index (Hubert and Arabie 1985).",
    "residuals": "The fit was checked by randomised quantile residuals (Dunn and Smyth 1996).",
    "calibration": "Predicted presences were scored by the AUC and the R² of Tjur (2009).",
}
"""The supplementary sentence that goes with an item of the report."""


def references(texts: Iterable[str]) -> list[str]:
    """Return the sources that the texts cite, as "Tjur (2009)" or "(Tjur 2009)", in alphabetical order."""
    text = " ".join(texts).replace("(", "")
    return [source for citation, source in SOURCES.items() if citation in text]


def methods(run: RunFigures, summary: Mapping[str, Any], items: Collection[str]) -> tuple[str, str]:
    """Return the methods paragraph and its supplement, for a run whose report has the `items` of these names."""
    model = run.fit.sampler.describe()
    versions = ", ".join(dict.fromkeys(str(environment["gjamclust"]) for environment in summary["environments"]))
    warmup = summary["warmup"] + run.fit.diagnostics.discarded * summary["thin"]
    criteria = "the rank-normalised R-hat and effective sample size (Vehtari et al. 2021)"
    text = [
        *model.methods,
        f"We ran {counted(summary['chains'], 'Markov chain')} in gjamclust {versions}, discarded "
        f"{warmup:,} iterations a chain, and kept {run.fit.diagnostics.draws:,} draws a chain at a thinning of "
        f"{summary['thin']:,}.",
        f"The run {'had' if summary['converged'] else 'had not'} converged, as judged by {criteria}.",
    ]
    if summary["too_few_factors"]:
        text.append("All the factors were in use, so some correlations may have been missed.")
    if summary["dependence"]:
        text.append(summary["dependence"]["sentence"])
    if run.fit.has_grouping and run.grouping.n_groups:
        text += _of_grouping(run.grouping, summary["partition_converged"])
    text.append("We report posterior means with central 95% credible intervals.")
    rule = summary["convergence"]["rule"].partition(";")[0].replace("<=", "≤").replace(">=", "≥")
    details = [
        *model.details,
        f"The random seed was {summary['seed']}.",
        f"For the coefficients and any correlations, convergence required {rule}.",
        *(sentence for name, sentence in _ITEMS.items() if name in items),
    ]
    if "niche_curves" in items and not (isinstance(run.grouping, Guilds) and run.grouping.by == "niche"):
        details += _of_grouping(run.niche_guilds, None)
    return " ".join(text), " ".join(details)


def _of_grouping(found: Grouping, converged: bool | None) -> list[str]:
    """Return the sentences on how the species were grouped. `converged` is whether the mixture's labels had."""
    if isinstance(found, Guilds):
        return [
            f"We grouped the species by {_GROUPED_BY[found.by]}, with spherical k-means (Dhillon and Modha 2001) on "
            f"the posterior mean of their similarities, which gave {counted(found.n_groups, 'guild')}."
        ]
    assert isinstance(found, Partition)
    text = [
        f"We report the clusters with the least posterior expected {_LOSSES[found.loss]} that a local search found "
        "(Wade and Ghahramani 2018)."
    ]
    if found.merged:
        text.append(
            f"They were then joined into {found.n_clusters} by the species' mean residual correlations (Ward 1963)."
        )
    if converged is False:
        text.append("The chains had not converged on which species share a cluster.")
    return text


def methods_of_comparison(items: Collection[str]) -> str:
    """Return the methods of the comparisons that have these names, or nothing if there are none."""
    sentences = {
        "run_agreement": "The fits' groups were compared by the adjusted Rand index (Hubert and Arabie 1985).",
        "cross_validation": "Models were compared by their predictions of held-out sites, in cross-validation.",
        "loo": "Fits were compared by Pareto-smoothed importance sampling of each site left out (Vehtari et al. 2017).",
    }
    return " ".join(sentence for name, sentence in sentences.items() if name in items)
