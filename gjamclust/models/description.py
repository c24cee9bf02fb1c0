"""The probit models in words: each part's rows of the summary, and its sentences of the methods paragraph."""

import collections
import dataclasses
from collections.abc import Sequence

from gjamclust.data.community import Community
from gjamclust.data.reading.effort import effort_source, effort_uses
from gjamclust.data.responses import SQUEEZE
from gjamclust.formula.formula import Formula
from gjamclust.models.sampler import Description
from gjamclust.priors.partition import PartitionPrior
from gjamclust.settings.model import ModelSettings
from gjamclust.tables.labels import listed, shown
from gjamclust.wording import counted, first_few, joined_by_and
from gjamclust_kernels.factor.state import FactorConstants
from gjamclust_kernels.probit.observations import Constants

_NAMED_TERMS = 12
_UNCENTRED = ("sdm", "full", "fiedler")
"""The models without loadings to centre."""
_RECORDED_AS = {
    "presence": "presences and absences",
    "ordinal": "ordered classes",
    "count": "counts",
    "continuous": "continuous measurements",
    "abundance": "abundances",
    "fraction": "fractional cover",
}

INDEPENDENT_SITES = Description({"design": None}, methods=("Sites were assumed independent given the covariates.",))


def of_data(community: Community) -> Description:
    """Describe the sites, species and terms, and what was dropped."""
    types = collections.Counter(community.responses)
    terms = community.terms
    figures = {
        "sites": len(community.sites),
        "species": len(community.species),
        "terms": list(terms),
        "responses": dict(types),
        "source": community.reading.to_record(),
    }
    kinds = ", ".join(name if len(types) == 1 else f"{count:,} {name}" for name, count in types.items())
    rows = {
        "Data": f"{len(community.sites):,} sites by {len(community.species):,} species ({kinds})",
        "Terms": _named(terms),
    }
    if dropped := community.reading.dropped_species:
        rows["Data"] += f"; {len(dropped):,} more species dropped: {listed([name for name, _ in dropped], 5)}"
    if incomplete := community.reading.dropped_sites:
        rows["Data"] += f"; {counted(len(incomplete), 'more site')} dropped: {listed(incomplete, 5)}"
    if levels := Formula.from_record(community.formula).levels:
        rows["Terms"] += f"; the reference is {_named([f'{name} {shown(own[0])}' for name, own in levels.items()])}"
    return Description(figures, rows)


def of_probit(community: Community, settings: ModelSettings) -> Description:
    """Describe which model was fitted to which data."""
    data = of_data(community)
    reading = community.reading
    types = {_RECORDED_AS.get(name, name): count for name, count in data.figures["responses"].items()}
    responses = joined_by_and([f"{words} of {count:,} species" for words, count in types.items()])
    covariates = "The model had no covariates."
    if community.has_niches:
        formula = community.formula.get("text", " + ".join(community.terms[1:]))
        covariates = f"Each species had its own coefficients for the formula ~ {formula.lstrip('~ ')}."
    methods = [
        "We fitted a joint species distribution model (Clark et al. 2017), based on the multivariate probit (Chib and "
        f"Greenberg 1998), to the {responses} at {len(community.sites):,} sites."
    ]
    if reading.settings.where:
        methods.append(f"The sites were those with {reading.settings.where}.")
    if reasons := collections.Counter(reason for _, reason in reading.dropped_species):
        excluded = [f"{count:,} further species ({reason})" for reason, count in reasons.items()]
        methods.append(f"We excluded {joined_by_and(excluded)}.")
    if reading.dropped_sites:
        methods.append(f"We excluded {counted(len(reading.dropped_sites), 'further site')} with missing values.")
    if reading.cover_codes:
        methods.append("Braun-Blanquet codes were taken as ordered classes.")
    if reading.settings.binarize:
        methods.append("Values were reduced to presence and absence.")
    methods.append(covariates)
    figures = {"model": settings.model, "settings": dataclasses.asdict(settings)}
    model = Description(figures, {"Model": settings.model}, tuple(methods))
    return data | model | of_effort(community, settings.model) | of_counts(community)


def of_effort(community: Community, model: str) -> Description:
    """Describe where the sampling effort came from, and what the `model` did with it."""
    if community.effort is None:
        return Description()
    source, uses = effort_source(community), effort_uses(community)
    row, methods = f"{source}, as {uses}", [f"Sampling effort ({source}) entered as {uses}."]
    if community.size_coefficients is not None:
        relative = "slopes and associations" if community.is_composition and model not in _UNCENTRED else "slopes"
        row += f"; {relative} are relative to the median taxon, which assumes that most taxa do not move together"
        methods.append(
            "Size factors came from a negative binomial regression with an effect for each sample. Reads show only "
            f"shares, so {relative} are relative to the median taxon. They describe absolute abundances only if most "
            "taxa do not move together."
        )
    return Description({}, {"Effort": row}, tuple(methods))


def of_counts(community: Community) -> Description:
    """Describe the link of the counts, if there are any."""
    power = community.count_power
    if power is None:
        return Description()
    row = "log link"
    methods = [
        "Counts were rounded lognormal rates, extrapolated linearly beyond the largest rate seen of each species."
    ]
    if power:
        row = f"Box-Cox link with power {power:g}"
        methods = [f"Counts were rounded rates, normal after a Box-Cox power of {power:g} (Kowal and Canale 2020)."]
    details = []
    if community.count_link.chosen:
        row += ", chosen from the data"
        details.append("The Box-Cox power was chosen from 0 (the log) to 0.5 by the likelihood of single-species fits.")
    return Description({"count_power": power}, {"Counts": row}, tuple(methods), details=tuple(details))


def of_hurdles(community: Community) -> Description:
    """Describe the two parts of the species that have a hurdle."""
    words = {"abundance": "log of abundance", "fraction": "logit of cover"}
    links = joined_by_and(list(dict.fromkeys(words[community.responses[j]] for j in community.hurdles)))
    count = len(community.hurdles)
    which = "" if count == len(community.species) else f" for {count:,} species"
    row = (
        f"a hurdle{which}: presence, and the {links} where present. Coefficients, correlations and groups are of "
        "presence; --part amount gives the other part"
    )
    if always := [community.species[j] for j in community.hurdles if community.values[:, j].all()]:
        row += f". Never absent, so that only their amounts tell anything: {listed(always)}"
    method = (
        f"Zeros were modelled by a hurdle (Cragg 1971){which}: presence, and the {links} where present, had separate "
        "coefficients and loadings. Coefficients and associations are those of presence, unless stated otherwise."
    )
    details = [
        "The coefficients of the amounts had a prior of their own, of the same form, and their loadings were normal "
        "and unclustered. Both parts shared the site scores, and the standard deviations of any random effects."
    ]
    if "fraction" in community.responses:
        details.append(f"Cover was multiplied by {SQUEEZE} before its logit was taken, and full cover was censored.")
    return Description({"hurdle_species": count}, {"Zeros": row}, (method,), details=tuple(details))


def of_coefficients(constants: Constants) -> Description:
    """Describe the pooled prior of the coefficients."""
    sentence = (
        f"On centred and whitened terms, the species' coefficients shared a multivariate t prior ({constants.tail:g} "
        "degrees of freedom) whose centre and scale matrix were learned from the data."
    )
    if constants.scale_mean:
        sentence += (
            " The scale of that matrix's inverse Wishart prior was the identity times a number, which exceeded "
            f"{constants.scale:g} over the number of terms by an exponential amount of mean {constants.scale_mean:g}."
        )
    if constants.intercept_mean:
        sentence += (
            f" The intercept had its own such number, which exceeded {constants.intercept_floor:g} by an exponential "
            f"amount of mean {constants.intercept_mean:g}."
        )
    return Description(details=(sentence,))


def of_traits_and_tree(community: Community) -> Description:
    """Describe the traits and the tree, if there are any."""
    parts = Description()
    if (traits := community.traits) and traits.formula.covariates:
        row = _named(traits.formula.terms[1:])
        methods = [
            f"The coefficients were regressed on the species' traits, by the formula ~ {traits.formula.text} "
            "(Ovaskainen et al. 2017)."
        ]
        if incomplete := len(traits.incomplete):
            row += f"; sampled for {incomplete:,} species"
            methods.append(f"The unknown traits of {incomplete:,} species were sampled from those of similar species.")
        figures = {"trait_terms": list(traits.formula.terms), "species_with_missing_traits": incomplete}
        parts |= Description(figures, {"Traits": row}, tuple(methods))
    if phylogeny := community.phylogeny:
        row = f"{len(phylogeny.tips):,} tips, pruned to the fitted species"
        ranks = ", with branches of equal length between ranks" if phylogeny.kind == "taxonomy" else ""
        methods = [
            "A share of the coefficients' variance, the phylogenetic signal, followed Brownian motion on a "
            f"{phylogeny.kind} of the species{ranks}."
        ]
        if lacking := phylogeny.lacking(community.species):
            row += f"; {lacking:,} species joined to its root"
            methods.append(f"It lacked {lacking:,} species, which were joined to its root.")
        parts |= Description({"species_at_root": lacking}, {phylogeny.kind.title(): row}, tuple(methods))
        parts |= Description(details=("The phylogenetic signal had half its prior on 0, and the rest uniform.",))
    return parts


def _named(terms: Sequence[str]) -> str:
    """Return the first few terms as a phrase."""
    return first_few(terms, _NAMED_TERMS)


def of_factors(settings: ModelSettings, constants: FactorConstants, choice: str) -> Description:
    """Describe the factors, how their number came about, and the prior of their loadings."""
    factors = int(settings.factors or 0)
    if not factors:
        return Description(methods=("Species were independent given the covariates.",))
    row = f"{settings.model} with {counted(factors, 'factor')}"
    method = f"Residual correlations between species came from {counted(factors, 'latent factor')}"
    methods = []
    if choice == "pending":
        row = f"{settings.model} with as many factors as a pilot run chooses"
    elif choice == "chosen":
        row += " (chosen by a pilot run)"
        methods.append("A short pilot run chose that number, whose uncertainty the intervals leave out.")
    sources = "(Taylor-Rodríguez et al. 2017; Bystrova et al. 2021)"
    details = []
    if settings.scatter == 0:
        method += f", whose loadings were shared within clusters of species {sources}"
    elif settings.scatter:
        method += f", whose loadings varied around those of clusters of species, extending earlier models {sources}"
        share = f"was fixed at {settings.scatter}"
        if settings.scatter == "learn":
            share = f"had a uniform prior from {constants.scatter_floor:g} to 1"
        details.append(f"The share of the loadings' prior variance that lay within clusters {share}.")
        if constants.null_weight:
            details.append(
                "A species could instead be null, with loadings of 0. The probability of that was shared by all, and "
                f"had a Beta({constants.null_weight:g}, 1) prior."
            )
        row += " and learned scatter" if settings.scatter == "learn" else f" and scatter {settings.scatter}"
    scale = f"{constants.atom_scale:g}"
    if constants.atom_scale_mean:
        scale = f"a number with an exponential prior of mean {constants.atom_scale_mean:g}"
    details.append(
        f"The loadings' covariance was inverse Wishart, with {factors + constants.atom_degrees:g} degrees of "
        f"freedom and a scale of the identity times {scale}."
    )
    return Description(rows={"Model": row}, methods=(f"{method}.", *methods), details=tuple(details))


def of_trends(constants: FactorConstants) -> Description:
    """Describe how the coefficients' centre depends on the loadings."""
    sentence = (
        "The coefficients' centre was linear in each species' loadings, by slopes with a normal prior of variance "
        f"{constants.trend_variance:g}."
    )
    return Description(details=(sentence,))


def of_partition(prior: PartitionPrior, has_null: bool) -> Description:
    """Describe the prior of the partition. With a null cluster, the stated law of K is that when it is empty."""
    family = "a Dirichlet-multinomial prior"
    if prior.alpha is None:
        parameters = f"a Gamma(shape {prior.alpha_shape:.4g}, rate {prior.alpha_rate:.4g}) prior on its concentration"
    else:
        parameters = f"concentration {prior.alpha:.4g}"
    if prior.discount:
        family = "a Pitman-Yor multinomial prior (Lijoi et al. 2020)"
        parameters += f" and discount {prior.discount:.3g}"
    given = " when no species is null" if has_null else ""
    sentence = (
        f"The clusters had {family} on {prior.atoms:,} atoms with {parameters}, which gives their number a prior mean "
        f"of {prior.mean:.4g} and a standard deviation of {prior.variance**0.5:.3g}{given}."
    )
    figures = {"prior": {**prior.to_record(), "mean": prior.mean, "variance": prior.variance}}
    return Description(
        figures, {"Prior": str(prior).replace("\n", " ").removesuffix(".") + f"{given}."}, details=(sentence,)
    )
