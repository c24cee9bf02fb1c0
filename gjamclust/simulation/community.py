"""Communities drawn from the probit model, with any traits and tree, and the truth behind them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community, Reading
from gjamclust.data.counts import LOG, CountLink
from gjamclust.data.hurdle import Hurdles
from gjamclust.data.phylogeny import Phylogeny
from gjamclust.data.reading.occurrences import compact
from gjamclust.data.reading.values import row_blocks
from gjamclust.data.responses import TYPES, Count, Presence, Responses, ResponseTypes
from gjamclust.data.sites import Sites, taken
from gjamclust.data.traits import Traits, load_traits
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.machine import require_memory
from gjamclust.settings.data import RESPONSES, DataSettings
from gjamclust.settings.declare import split
from gjamclust.settings.simulate import CommunitySettings
from gjamclust.simulation.design import Effects, draw_covariates, draw_design, draw_effects, numbered
from gjamclust.simulation.visits import draw_visits
from gjamclust.tables.table import MAX_CELLS, Table

_SCALES = {"count": (0.8, 1.6), "continuous": (0.5, 3.0), "abundance": (0.5, 3.0), "fraction": (0.3, 0.6)}
_TYPICAL_AMOUNTS = {"abundance": 1.0, "fraction": -1.5}
"""The mean intercept of a hurdle's amounts."""
_CLASSES = 4


@dataclass(frozen=True, eq=False)
class Amounts:
    """The second latent rows of the species with a hurdle, in the terms of `Truth`."""

    positions: np.ndarray
    beta: np.ndarray
    loadings: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True, eq=False)
class Truth:
    """The parameters as a fit records them: on the correlation scale, with the species in the community's order."""

    beta: np.ndarray
    loadings: np.ndarray
    cluster: np.ndarray
    """Labels from 0, in order of first appearance."""
    scale: np.ndarray
    """1 for presences and classes."""
    cutpoints: np.ndarray
    """Species by cut, from 0. Only ordinal species use more than the first."""
    site_effects: dict[str, dict[str, float]] = field(default_factory=dict)
    """The `share`, `sd` and `range` of each level, and of `(space)`."""
    trait_effects: np.ndarray | None = None
    """Traits by terms."""
    detection: np.ndarray | None = None
    """With visits, species by terms of detection."""
    occupancy: np.ndarray | None = None
    """With visits, the presences that they sought, as sites by species."""
    amounts: Amounts | None = None
    """With hurdles. All else is then of their presences."""

    @property
    def correlation(self) -> np.ndarray:
        return correlation_of(self.loadings)


def correlation_of(loadings: np.ndarray) -> np.ndarray:
    correlation = loadings @ loadings.T
    np.fill_diagonal(correlation, 1.0)
    return np.asarray(correlation)


def simulate_community(**keywords: Any) -> tuple[Community, Truth]:
    """Return a community that a sampler can take, and its truth, for the keywords of `CommunitySettings`."""
    (settings,) = split(keywords, CommunitySettings)
    responses = _responses(settings)
    types = ResponseTypes(responses)
    random = np.random.default_rng(settings.seed)
    truth = _draw_truth(settings, responses, random)
    species = tuple(numbered("sp", np.arange(settings.species)))
    drawn = _draw_traits(settings, species, truth.beta, random)
    truth = dataclasses.replace(truth, beta=drawn.beta, trait_effects=drawn.effects)
    names = tuple(f"x{k + 1}" for k in range(settings.covariates))
    survey = draw_design(settings, random)
    covariates = draw_covariates(settings, survey, random)
    labels = tuple(numbered("site", np.arange(settings.sites)))
    sites = Table("the simulated sites", "site", labels, names, covariates)
    formula = Formula.fit(" + ".join(names) or "1", sites)
    design = formula.design(sites)
    placed = survey.place(Sites(sites.labels, design, None, formula.values(sites)))
    hurdles = np.flatnonzero([bool(kind.amount_row) and settings.zeros != "censored" for kind in types])
    effects = draw_effects(settings, survey.structure, placed, len(species) + len(hurdles), random)
    truth = dataclasses.replace(truth, site_effects=effects.table(truth.loadings))
    effort = (settings.effort ** random.uniform(-0.5, 0.5, len(sites))).round(4) if settings.effort > 1 else None
    if effort is not None and not types.counted.any():
        formula = dataclasses.replace(formula, typical_effort=float(np.median(effort)))
        design = formula.with_effort(design, effort)
        truth = _with_effort_term(truth, random)
    if hurdles.size:
        truth = _with_amounts(truth, hurdles, responses, random)
    by_row = _by_latent_row(truth)
    rounded = types.discrete.all()
    values = np.empty((len(sites), len(responses)), np.float32 if rounded else np.float64)
    drawn_link = CountLink(settings.count_power, np.ones(len(responses))) if settings.count_power else LOG
    for start, block in row_blocks(values):
        rows = slice(start, start + len(block))
        latent = _latent(by_row, design, effects, rows, random)
        block[:] = _observe(by_row, responses, drawn_link, latent, taken(effort, rows))
        if settings.missing:
            block[random.random(block.shape) < settings.missing] = np.nan
    reading = Reading(site_columns=(*names, *survey.columns))
    if effort is not None:
        reading = Reading(DataSettings(effort="effort"), site_columns=(*names, "effort", *survey.columns))
    community = Community(
        fitted_sites=dataclasses.replace(placed, design=design, effort=effort),
        species=species,
        values=values if rounded else compact(values),
        responses=responses,
        terms=formula.terms,
        formula=formula.to_record(),
        reading=reading,
        count_link=CountLink.centred(settings.count_power, values, types.counted, effort),
        structure=survey.structure,
        traits=drawn.traits,
        phylogeny=drawn.phylogeny,
    )
    if settings.visits:
        community, alpha = draw_visits(community, settings, random)
        truth = dataclasses.replace(truth, detection=alpha, occupancy=values)
    return community, _recentred(truth, community.count_link)


def _with_effort_term(truth: Truth, random: np.random.Generator) -> Truth:
    """Return the truth with slopes on log effort, near 0.5, as a last term that no trait explains."""
    beta = np.column_stack([truth.beta, random.normal(0.5, 0.1, len(truth.beta))])
    effects = truth.trait_effects
    return dataclasses.replace(
        truth, beta=beta, trait_effects=None if effects is None else np.pad(effects, ((0, 0), (0, 1)))
    )


def _with_amounts(truth: Truth, hurdles: np.ndarray, responses: tuple[str, ...], random: np.random.Generator) -> Truth:
    """Return the truth with amounts for these species. Their slopes are their own, and their loadings partly so."""
    terms, factors = truth.beta.shape[1], truth.loadings.shape[1]
    beta = random.normal(0.0, 0.7 / np.sqrt(max(terms - 1, 2)), (len(hurdles), terms))
    beta[:, 0] += [_TYPICAL_AMOUNTS[responses[j]] for j in hurdles]
    loadings = truth.loadings[hurdles] + random.normal(0.0, 0.5 / np.sqrt(max(factors, 1)), (len(hurdles), factors))
    loadings /= np.sqrt(1 + (loadings**2).sum(axis=1, keepdims=True))
    scale = truth.scale.copy()
    scale[hurdles] = 1.0
    amounts = Amounts(hurdles, beta, loadings, random.uniform(0.6, 1.2, len(hurdles)))
    return dataclasses.replace(truth, scale=scale, amounts=amounts)


def _by_latent_row(truth: Truth) -> Truth:
    """Return the truth with the rows of any amounts after those of all the species."""
    if not (amounts := truth.amounts):
        return truth
    return dataclasses.replace(
        truth,
        beta=np.vstack([truth.beta, amounts.beta]),
        loadings=np.vstack([truth.loadings, amounts.loadings]),
        scale=np.r_[truth.scale, amounts.scale],
        cutpoints=np.vstack([truth.cutpoints, truth.cutpoints[amounts.positions]]),
    )


def _recentred(truth: Truth, link: CountLink) -> Truth:
    """Return the truth on the link that a fit of these counts uses.

    Counts are drawn with centres of 1, and a fit takes the centres from the data. The two links differ by a line.
    """
    if link.centres is None:
        return truth
    scale = truth.scale / link.centres**link.power
    beta = truth.beta.copy()
    beta[:, 0] += link.of_log_rate(np.zeros(len(scale))) / scale
    return dataclasses.replace(truth, beta=beta, scale=scale)


def _responses(settings: CommunitySettings) -> tuple[str, ...]:
    """Return each species' response type. Refuse settings that do not suit the types, or are too large."""
    types = RESPONSES if settings.response == "mixed" else [name.strip() for name in settings.response.split(",")]
    if unknown := [name for name in types if name not in RESPONSES]:
        raise InputError(f"--response has {unknown[0]!r}. Choose from: {', '.join(RESPONSES)}, mixed.")
    if settings.count_power and Count.name not in types:
        raise InputError("--count-power is for counts. Pass --response count too.")
    if settings.zeros and not any(TYPES[name].amount_row for name in types):
        raise InputError("--zeros is for abundances and fractions. Pass --response abundance or fraction too.")
    if settings.visits and (set(types) != {Presence.name} or settings.effort > 1):
        raise InputError("--visits draws detections, so it goes with neither another --response nor --effort.")
    cells = settings.sites * settings.species * (settings.visits or 1)
    if cells > MAX_CELLS:
        sizes = "--sites times --visits times --species" if settings.visits else "--sites times --species"
        raise InputError(f"{sizes} is more than the limit of {MAX_CELLS:,} cells.")
    require_memory(8 * cells, "This simulation", "ask for fewer --sites or --species")
    return tuple(types[column % len(types)] for column in range(settings.species))


def _directions(count: int, factors: int, random: np.random.Generator) -> np.ndarray:
    """Return `count` unit vectors that are far apart: each is the candidate least like those before it."""
    candidates = random.standard_normal((max(min(50 * count, 5000), count), factors))
    candidates /= np.linalg.norm(candidates, axis=1, keepdims=True)
    chosen, likeness = [0], np.full(len(candidates), -np.inf)
    while len(chosen) < count:
        cosine = candidates @ candidates[chosen[-1]]
        likeness = np.maximum(likeness, np.maximum(cosine, -0.6 * cosine))  # Opposites would waste a factor.
        likeness[chosen[-1]] = np.inf
        chosen.append(int(likeness.argmin()))
    return candidates[chosen]


def _scattered(tied: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Return the loadings with this share of their variance given to normal scatter about the `tied` ones.

    The scatter is added on the scale where a species' own noise is 1.
    """
    if not share or not tied.size:
        return tied
    atoms = tied / np.sqrt(1 - (tied**2).sum(axis=1, keepdims=True))
    scatter = random.normal(0.0, np.sqrt(np.mean(atoms**2)), atoms.shape)
    loadings = np.sqrt(1 - share) * atoms + np.sqrt(share) * scatter
    return np.asarray(loadings / np.sqrt(1 + (loadings**2).sum(axis=1, keepdims=True)))


def _draw_truth(settings: CommunitySettings, responses: tuple[str, ...], random: np.random.Generator) -> Truth:
    """Return random clusters, loadings, coefficients, scales and cut points."""
    species = settings.species
    clusters = settings.clusters or max(min(6, species // 2), 1)
    if clusters > species:
        raise InputError(f"--clusters is {clusters}, but there are only {species} species.")
    shuffled = random.permutation(np.arange(species) % clusters)
    cluster = np.argsort(np.argsort(np.unique(shuffled, return_index=True)[1]))[shuffled]
    atoms = _directions(clusters, settings.factors, random) * np.sqrt(random.uniform(0.45, 0.7, (clusters, 1)))
    beta = random.normal(0.0, 0.7 / np.sqrt(max(settings.covariates, 2)), (species, 1 + settings.covariates))
    beta[:, 0] = random.normal(-0.3, 0.5, species)
    beta[ResponseTypes(responses).counted, 0] += 0.8
    scale = np.array([random.uniform(*_SCALES[name]) if TYPES[name].scaled else 1.0 for name in responses])
    gaps = random.uniform(0.4, 0.8, (species, _CLASSES - 2))
    gaps[~ResponseTypes(responses).graded] = 0.0
    loadings = _scattered(atoms[cluster], settings.scatter, random)
    return Truth(beta, loadings, cluster, scale, np.pad(gaps.cumsum(axis=1), ((0, 0), (1, 0))))


def _latent(truth: Truth, design: np.ndarray, effects: Effects, rows: slice, random: np.random.Generator) -> np.ndarray:
    """Return a draw of z at these rows of the sites, as sites by latent rows."""
    mean = design[rows] @ truth.beta.T
    site_scores = random.standard_normal((len(mean), truth.loadings.shape[1]))
    site_scores, noise = effects.added(rows, site_scores, random.standard_normal(mean.shape))
    return np.asarray(mean + site_scores @ truth.loadings.T + noise * np.sqrt(1 - (truth.loadings**2).sum(axis=1)))


def _observe(
    truth: Truth, responses: tuple[str, ...], count_link: CountLink, latent: np.ndarray, effort: np.ndarray | None
) -> np.ndarray:
    """Return the observations that the latent values stand for, under each species' response type."""
    counts = np.where(ResponseTypes(responses).graded, _CLASSES, 2)
    ladders = np.minimum(np.arange(_CLASSES), counts[:, None] - 1.0)
    fields = responses, ladders, counts, np.full(len(responses), np.inf), count_link
    mechanism = Responses(*fields)
    if amounts := truth.amounts:
        mechanism = Hurdles(*fields, positions=amounts.positions, amount_ceilings=np.full(len(amounts.scale), np.inf))
    edges = mechanism.rows.edges(truth.cutpoints[None])
    return mechanism.observe(latent[None], truth.scale[None], edges, effort)[0].round(6)


@dataclass(frozen=True, eq=False)
class _DrawnTraits:
    """Simulated traits and a tree, and the coefficients that follow them."""

    beta: np.ndarray
    effects: np.ndarray | None
    """Gamma: traits by terms, without the traits' intercept."""
    traits: Traits | None
    phylogeny: Phylogeny | None


def _draw_traits(
    settings: CommunitySettings, species: Sequence[str], beta: np.ndarray, random: np.random.Generator
) -> _DrawnTraits:
    """Return traits and a tree, with `beta` redrawn to follow them at about the same mean and spread."""
    if not settings.traits and settings.phylo_signal is None:
        return _DrawnTraits(beta, None, None, None)
    if len(species) < settings.traits + 3:
        raise InputError(f"Traits or a tree need more species. Pass --species {settings.traits + 3} or more.")
    spread = beta.std(axis=0)
    offsets = beta - beta.mean(axis=0)
    effects = traits = phylogeny = None
    if (signal := settings.phylo_signal) is not None:
        phylogeny = yule_tree(species, random)
        offsets = np.sqrt(1 - signal) * offsets + np.sqrt(signal) * spread * _brownian(phylogeny, len(spread), random)
    if settings.traits:
        names = [f"t{k + 1}" for k in range(settings.traits)]
        values = random.standard_normal((len(species), len(names))).round(4)
        effects = random.standard_normal((len(names), len(spread)))
        effects *= np.sqrt(settings.trait_share) * spread / np.linalg.norm(effects, axis=0)
        offsets = np.sqrt(1 - settings.trait_share) * offsets + values @ effects
        traits = load_traits(pd.DataFrame(values, list(species), names), " + ".join(names), species)
    return _DrawnTraits(beta.mean(axis=0) + offsets, effects, traits, phylogeny)


def yule_tree(species: Sequence[str], random: np.random.Generator) -> Phylogeny:
    """Return a pure-birth tree of depth 1 (Yule 1925), built from the tips back."""
    count = len(species)
    heights = np.r_[np.zeros(count), np.cumsum(random.exponential(1 / np.arange(count, 1, -1)))]
    parents = np.full(len(heights), len(heights) - 1)
    lineages = list(range(count))
    for node in range(count, len(heights)):
        for _ in range(2):
            parents[lineages.pop(random.integers(len(lineages)))] = node
        lineages.append(node)
    return Phylogeny(species, parents, (heights[parents] - heights) / heights[-1], "the simulated tree")


def _brownian(phylogeny: Phylogeny, columns: int, random: np.random.Generator) -> np.ndarray:
    """Return independent Brownian motions along the tree, as tips by columns."""
    values = random.standard_normal((len(phylogeny.parents), columns)) * np.sqrt(phylogeny.lengths)[:, None]
    for node in reversed(range(len(values) - 1)):
        values[node] += values[phylogeny.parents[node]]
    return values[: len(phylogeny.tips)]
