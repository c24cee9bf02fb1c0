"""What a run's figures show: which species, sites and covariates, in which colours, and under which names."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.phylogeny import Phylogeny
from gjamclust.data.reading.records import read_site_column
from gjamclust.data.reading.values import count_presences
from gjamclust.data.traits import spaced, species_positions
from gjamclust.decoding import file_and_part
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.posterior.clusters.grouping import Grouping, seriate
from gjamclust.posterior.correlation import mean_correlation
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.parameters import Posterior
from gjamclust.posterior.site_effects.fitted import draws_of_species
from gjamclust.prediction.checks import calibration_check, quantile_residuals, residual_trends
from gjamclust.prediction.predictor import Predictor
from gjamclust.prediction.scores import fitted_scores
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import MM, MOST_LABELS, Look
from gjamclust.settings.declare import option
from gjamclust.settings.prediction import DrawSettings
from gjamclust.settings.results import ReportSettings
from gjamclust.tables.cells import label
from gjamclust.tables.labels import listed, positions, suggestion
from gjamclust.tables.reader import read_table
from gjamclust.tables.writing import StoredInput
from gjamclust.wording import warn

if TYPE_CHECKING:
    from gjamclust.results.fit import Fit

MOST_SHOWN = 500
"""Tables of pairs and of response curves have at most this many species or clusters."""
SELECTED = 40
"""The species that a figure shows when it cannot name all."""
MOST_CELLS = 2_000_000
_ENOUGH_CELLS = 300_000
_ENOUGH_SITES = 1000
_MOST_TAXA = 30


class Choice:
    """The species and covariates to draw: as the user asks, or as a page has room for.

    A bad name is refused at once.
    """

    def __init__(self, community: Community, asked: ReportSettings) -> None:
        self._community = community
        formula = Formula.from_record(community.formula)
        self.asked_species = _positions(asked.show_species, "show_species", "species", community.species)
        if self.asked_species is not None and self.asked_species.size > MOST_SHOWN:
            raise InputError(f"--show-species takes at most {MOST_SHOWN} species, not {self.asked_species.size:,}.")
        self.covariates: list[str] | None = None
        """Those asked for. Without them, a figure shows those that matter most."""
        self.terms: list[str] | None = None
        """Those made from any of the `covariates`."""
        found = _positions(asked.show_covariates, "show_covariates", "covariate", formula.covariates)
        if found is not None:
            self.covariates = [formula.covariates[position] for position in found]
            made = list(zip(community.terms, formula.term_covariates, strict=True))
            self.terms = list(dict.fromkeys(term for name in self.covariates for term, used in made if name in used))

    @functools.cached_property
    def commonest(self) -> np.ndarray:
        """The positions of all species, by falling number of sites, and then by falling total."""
        values = self._community.values
        return np.lexsort((-np.nansum(values, axis=0), -count_presences(values)))

    def selection(self, ranked: np.ndarray | None = None) -> np.ndarray:
        """Return the positions of the species to name: those asked for, all, or the first of those `ranked`."""
        if self.asked_species is not None:
            return self.asked_species
        if len(self._community.species) <= MOST_LABELS:
            return np.arange(len(self._community.species))
        return (self.commonest if ranked is None else ranked)[:SELECTED]

    @property
    def species(self) -> list[str]:
        """The names of the `selection`."""
        return [self._community.species[position] for position in self.selection()]

    def note(self, rule: str = "the commonest") -> str:
        """Return a caption's sentence on the species that the `selection` leaves out, if any. `rule` says who stays."""
        shown, count = self.selection().size, len(self._community.species)
        if shown == count:
            return ""
        which = f"{rule}; --show-species chooses others" if self.asked_species is None else "those asked for"
        return f"The figure has {shown} of the {count:,} species: {which}."

    def across_groups(self, groups: np.ndarray) -> np.ndarray:
        """Return all species' positions, so that any first few are the commonest of each group, and of none (0).

        Each group's share grows as the root of its size. The species in none get no more than the largest group.
        """
        sizes = np.bincount(groups)
        sizes[0] = min(sizes[0], sizes[1:].max(initial=1))
        ranked = pd.Series(groups[self.commonest])
        depth = (ranked.groupby(ranked).cumcount() + 0.5) / np.sqrt(sizes[ranked])
        return np.asarray(self.commonest[np.argsort(depth.to_numpy(), kind="stable")])


def _positions(asked: Any, setting: str, noun: str, known: Sequence[str]) -> np.ndarray | None:
    """Return the positions among `known` of the names in the option `setting`, in its order, or refuse them."""
    if asked is None:
        return None
    names = [asked]
    if isinstance(asked, str) and asked not in known:
        names = asked.split(",")
    elif isinstance(asked, Iterable) and not isinstance(asked, str):
        names = list(asked)
    labels = list(dict.fromkeys(map(label, names)))
    found = positions(labels, known)
    if unknown := [name for name, position in zip(labels, found, strict=True) if position < 0]:
        hint = suggestion(unknown, known) or f" It has: {listed(known) or 'none'}."
        raise InputError(f"{option(setting)}: the run has no {noun} {listed(unknown)}.{hint}")
    if not labels:
        raise InputError(f"{option(setting)} is empty. Name at least one {noun}, or leave it out.")
    return found


class Shown:
    """The species in a run's tables of pairs and of curves, which cannot hold all of many."""

    def __init__(
        self, fit: "Fit", choice: Choice, grouping: Callable[[], Grouping] | None, most: int | None = None
    ) -> None:
        """Keep at `most` so many species. `grouping` is called only if needed, and may be None."""
        self._most = min(most or MOST_SHOWN, MOST_SHOWN)
        self._fit = fit
        self._choice = choice
        self._grouping = grouping
        self._asked = choice.asked_species is not None
        self._rule = "the commonest of each group, and of those in none" if grouping else "the commonest"

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """Their positions among the species of the run, rising."""
        if self._asked:
            return np.sort(self._choice.selection())
        count = len(self._fit.species)
        return np.arange(count) if count <= self._most else np.sort(self._ranked[: self._most])

    @property
    def species(self) -> pd.Index:
        return self._fit.species[self.positions]

    def __len__(self) -> int:
        return self.positions.size

    @functools.cached_property
    def posterior(self) -> tuple[Community, Draws]:
        """The community and the draws of these species alone."""
        fit, kept = self._fit, self.positions
        if kept.size == len(fit.species):
            return fit.community, fit.draws
        return fit.community.with_species(kept), draws_of_species(fit.community, fit.draws, fit.sampler.variables, kept)

    @property
    def associations(self) -> Draws:
        """The `Fit.association_draws` of these species alone. Reads are centred on all the taxa."""
        fit = self._fit
        if not fit.community.is_composition:
            return self.posterior[1]
        if len(self) == len(fit.species):
            return fit.association_draws
        return draws_of_species(fit.community, fit.association_draws, fit.sampler.variables, self.positions)

    @property
    def groups(self) -> np.ndarray | None:
        return self._grouping().groups[self.positions] if self._grouping else None

    @functools.cached_property
    def order(self) -> np.ndarray:
        """An order of the `positions` in which alike species are side by side."""
        correlation = mean_correlation(self.posterior[1])
        return self._grouping().order(self.positions, correlation) if self._grouping else seriate(correlation)

    @functools.cached_property
    def pictured(self) -> np.ndarray:
        """The part of the `order` that a map of pairs has room to name."""
        return self.order[np.isin(self.positions[self.order], self._choice.selection(self._ranked))]

    def noted(self, drawn: Plot, method: str) -> Plot:
        """Return the plot, noting in its caption any species that its table lacks, and which `method` has them."""
        if len(self) == len(self._fit.species):
            return drawn
        return drawn.noting(
            f"The CSV has {len(self):,} of the {len(self._fit.species):,} species: "
            f"{'those asked for' if self._asked else self._rule}. In Python, fit.{method}() has all, if memory allows."
        )

    def noted_map(self, drawn: Plot, method: str = "correlation_pairs") -> Plot:
        """Return a map of pairs as `noted` does, and also note which species are `pictured`."""
        return self.noted(drawn.noting("" if self._asked else self._choice.note(self._rule)), method)

    @functools.cached_property
    def _ranked(self) -> np.ndarray:
        return self._choice.across_groups(self._grouping().groups) if self._grouping else self._choice.commonest


def main_taxa(phylogeny: Phylogeny | None, species: Sequence[str]) -> pd.Series | None:
    """Return each species' taxon, or "", at a taxonomy's lowest rank that has from 2 to 30 taxa, if any does."""
    if phylogeny is None:
        return None
    tips = species_positions(species, phylogeny.tips).tolist()
    for rank, names in reversed(list(phylogeny.ranks.items())):
        taxa = pd.Series([names[tip] if tip >= 0 else "" for tip in tips], list(species), name=rank)
        if 1 < taxa[taxa != ""].nunique() <= min(_MOST_TAXA, len(species) // 2):
            return taxa
    return None


class CheckedSites:
    """Scores and residuals at the fitted sites, or in a large table at a sample of them."""

    def __init__(self, community: Community, draws: Draws, draw_count: int) -> None:
        self._community = community
        self._draws = draws
        self._draw_count = draw_count
        sites = len(community.sites)
        species = len(community.species)
        count = min(sites, MOST_CELLS // species, max(_ENOUGH_CELLS // species, _ENOUGH_SITES))
        self._rows = np.sort(np.random.default_rng(0).choice(sites, count, replace=False))
        self.which = f"the {sites:,} fitted sites"
        self.note = ""
        if count < sites:
            self.which = f"a random {count:,} of {self.which}"
            self.note = f"It uses {self.which}."

    def scores(self) -> pd.DataFrame:
        return fitted_scores(self._community, self._draws, None, DrawSettings(draws=self._draw_count), self._rows)

    def residuals(self) -> np.ndarray:
        return quantile_residuals(self._predictor(self._community, self._draws), rows=self._rows)

    def trends(self, community: Community, draws: Draws) -> pd.DataFrame:
        """Return the trends in the residuals of some species, given their own community and draws."""
        return residual_trends(self._predictor(community, draws), self._rows)

    def calibration(self, probability: float) -> pd.DataFrame:
        return calibration_check(self._predictor(self._community, self._draws), probability, self._rows)

    def _predictor(self, community: Community, draws: Draws) -> Predictor:
        return Predictor(Posterior(community, draws, self._draw_count))


def site_colours(community: Community, asked: ReportSettings, inputs: Sequence[object]) -> pd.Series | None:
    """Return the column that --colour-by names, for each fitted site: from the run, or from a table of sites."""
    if (column := asked.colour_by) is None:
        return None
    kept = {**community.fitted_sites.units, **community.covariates}
    if asked.sites is None and column in kept:
        return pd.Series(kept[column], community.sites, name=column)
    source = _sites_file(community, inputs) if asked.sites is None else asked.sites
    if source is None:
        raise InputError(
            f"--colour-by: the run has no column {column!r}.{suggestion([column], kept)} Pass a table of the sites "
            "that has it as --sites."
        )
    table = read_site_column(source, community.reading.site_label, column).rows_for(community.sites, "fitted sites")
    values = table.numbers(column) if table.is_numeric(column) else [text or None for text in table.levels(column)]
    return pd.Series(values, community.sites, name=column)


def _sites_file(community: Community, inputs: Sequence[object]) -> str | None:
    """Return the path of the table of sites that the run was made from, if it is still to be found."""
    typed, sheet = file_and_part(str(community.reading.settings.sites))
    places = [place for one in inputs if isinstance(one, StoredInput) for place in (one.from_run, one.path) if place]
    found = next((place for place in places if os.path.basename(place) == typed.name and os.path.isfile(place)), None)
    return f"{found}#{sheet}" if found and sheet else found


def look_of(asked: ReportSettings, communities: Iterable[Community]) -> Look:
    """Return the width and the display names that the user asked for.

    A covariate's name also holds inside its terms, and a species' name with either a space or an underscore.
    """
    given = _display_names(asked.display_names)
    loose = {spaced(name): text for name, text in given.items()}
    names: dict[str, str] = {}
    known: set[str] = set()
    for community in communities if given else ():
        formula = Formula.from_record(community.formula)
        known.update(community.species, formula.covariates)
        names |= {name: loose[spaced(name)] for name in community.species if spaced(name) in loose}
        names |= _term_names(formula, given)
    names |= given
    if hint := suggestion([name for name in given if name not in known], known.difference(names)):
        warn(f"--display-names has names that the run lacks.{hint}")
    return Look(asked.width and asked.width * MM, names)


def _term_names(formula: Formula, names: Mapping[str, str]) -> dict[str, str]:
    """Return the display name of each term that holds a covariate or a level of `names`."""
    found = {}
    for term, used in zip(formula.terms, formula.term_covariates, strict=True):
        parts = [*used, *(level for name in used for level in formula.levels.get(name, ()))]
        if renamed := sorted((part for part in parts if part in names), key=len, reverse=True):
            whole = rf"(?<![\w.])(?:{'|'.join(map(re.escape, renamed))})(?![\w.(])"
            found[term] = re.sub(whole, lambda part: names[part[0]], term)
    return found


def _display_names(source: Any) -> dict[str, str]:
    """Return --display-names as a dictionary, from a mapping or a table of two columns."""
    if source is None:
        return {}
    if isinstance(source, Mapping | pd.Series):
        return {label(name): label(text) for name, text in source.items() if label(text)}
    table = read_table(source, "display names")
    if len(table.columns) != 1:
        raise InputError(
            f"{table.name}: display names take two columns under a row of headings: the name in the data, and the "
            f"name to print. This table has {len(table.columns) + 1}."
        )
    return {name: text for name, text in zip(table.labels, table.texts(table.columns[0]), strict=True) if text}
