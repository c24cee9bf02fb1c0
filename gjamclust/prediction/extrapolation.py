"""The sites that a fit cannot speak for: those outside its covariates' range, and those that lack a covariate."""

import logging
from collections import Counter
from collections.abc import Mapping

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.sites import Sites
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.tables.labels import listed, shown, suggestion
from gjamclust.wording import Summary, counted, warn

log = logging.getLogger(__name__)

OUTSIDE = "(outside)"
"""The name of the number of covariates that are out of range at a site."""
FLAGS_ADVICE = "--type extrapolation flags them."

_FAR = 5.0
_ABSURD = 1e12
"""Distances from the fitted range, in units of that range."""
_ROUNDING = 2e-7
"""A fitted value that a layer holds in float32 is still inside."""
_MOST_NAMED = 8


class FittedRanges:
    """The least and greatest fitted value of each numeric covariate. A category is never out of range."""

    def __init__(self, community: Community) -> None:
        numeric = {name: values for name, values in community.covariates.items() if isinstance(values, np.ndarray)}
        self.names = list(numeric)
        self.low = np.array([values.min() for values in numeric.values()])
        self.high = np.array([values.max() for values in numeric.values()])

    def distances(self, sites: Sites) -> np.ndarray:
        """Return how far each site lies below (negative) or above each covariate's range, in units of that range."""
        values = np.array([sites.covariates[name] for name in self.names]).reshape(len(self.names), len(sites))
        return _beyond(values.T, self.low, self.high)

    def flags(self, sites: Sites) -> np.ndarray:
        """Return for each site the number of covariates that are out of range, and then its `distances`."""
        distances = self.distances(sites)
        return np.column_stack([np.count_nonzero(distances, axis=1), distances])


def _beyond(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return how far the values lie below `low` (negative) or above `high`, in units of the gap between those."""
    excess = values - np.clip(values, low, high)
    excess[np.abs(excess) <= _ROUNDING * np.abs(values)] = 0.0
    return np.asarray(excess / np.where(high > low, high - low, 1.0))


class RangeCheck:
    """Counts the sites out of range as they go by, and catches other units than the fit's and codes like -3.4e38.

    `source` names their table or layers in a message, if there are two.
    """

    def __init__(self, community: Community, noun: str = "site", source: str = "") -> None:
        self.ranges = FittedRanges(community)
        self._terms = community.terms
        self._term_ranges = community.design.min(axis=0), community.design.max(axis=0)
        self._noun = noun
        self._source = source and f"In {source}, "
        self._sites = 0
        self._blank = 0
        self._unfitted: Counter[tuple[str, str]] = Counter()
        self._levels = Formula.from_record(community.formula).levels
        self._outside = 0
        self._below = np.zeros(len(self.ranges.names), int)
        self._above = self._below.copy()
        self._far = 0
        self._example = ""

    def add(self, sites: Sites, rows: int = 0, unfitted: Mapping[tuple[str, str], int] | None = None) -> None:
        """Count these sites, and refuse an absurd value.

        `rows` is their number plus any that were left blank, and `unfitted` is as in `Chunk`.
        """
        self._unfitted.update(unfitted)
        self._sites += len(sites)
        self._blank += max(rows - len(sites), 0)
        if not (len(sites) and self.ranges.names):
            return
        distances = self.ranges.distances(sites)
        self._outside += int(distances.any(axis=1).sum())
        self._below += (distances < 0).sum(axis=0)
        self._above += (distances > 0).sum(axis=0)
        sizes = np.abs(distances)
        if far := int((sizes > _FAR).any(axis=1).sum()):
            row, column = divmod(int(sizes.argmax()), sizes.shape[1])
            name = self.ranges.names[column]
            place = f"{self._at(sites, row)}, {name} is {sites.covariates[name][row]:g}, but {self._fitted(column)}."
            if sizes[row, column] > _ABSURD:
                raise InputError(f"{place} If that is a code for no data, mark it as missing.")
            self._far += far
            self._example = self._example or place
        if sizes.any():
            self._refuse_overflow(sites)

    def _refuse_overflow(self, sites: Sites) -> None:
        """Refuse a term that is absurdly far from its fitted range, as a power can be when its covariate is not."""
        sizes = np.abs(_beyond(sites.design, *self._term_ranges))
        row, term = divmod(int(sizes.argmax()), sizes.shape[1])
        if sizes[row, term] > _ABSURD:
            raise InputError(
                f"{self._at(sites, row)}, {self._terms[term]} is {sites.design[row, term]:g}, which is too far from "
                "the fitted values. Check the units, and mark any code for no data as missing."
            )

    def _at(self, sites: Sites, row: int) -> str:
        """Return the words that name a site in a message."""
        return f"At {self._noun} {shown(sites.labels[row])}"

    def _fitted(self, column: int) -> str:
        """Return the words that give a covariate's fitted range in a message."""
        return f"it was fitted from {self.ranges.low[column]:g} to {self.ranges.high[column]:g}"

    def figures(self) -> Summary:
        """Return the counts of the sites that were predicted, blank and out of range."""
        counts = zip(self.ranges.names, self._below.tolist(), self._above.tolist(), strict=True)
        figures = {
            "predicted": self._sites,
            "blank": self._blank,
            "outside": self._outside,
            "outside_by_covariate": {name: {"below": below, "above": above} for name, below, above in counts},
        }
        text = f"Predicted {counted(self._sites, self._noun)}, {self._outside:,} of them outside the fitted range"
        return Summary(figures, f"{text}, and left {self._blank:,} blank.")

    def _warn_of_blanks(self) -> None:
        """Say how many sites were left blank, and why. Refuse sites that all have a level that was not fitted."""
        if self._unfitted:
            causes = []
            for column in dict.fromkeys(column for column, _ in self._unfitted):
                levels = [level for (name, level), _ in self._unfitted.most_common() if name == column]
                causes.append(
                    f"{shown(column)} has a level that no fitted site had: {listed(levels)}."
                    f"{suggestion(levels, self._levels[column])}"
                )
            if not self._sites:
                raise InputError(f"{' '.join(causes)} The levels are: {listed(self._levels[column], 20)}.")
            warn(f"Left {counted(self._unfitted.total(), self._noun)} blank, where {' And '.join(causes)}")
        if (missing := self._blank - self._unfitted.total()) > 0:
            text = f"Left {missing:,} of {counted(self._sites + self._blank, self._noun)} blank for a missing value."
            if self._noun == "cell" and self._sites:  # Most maps have a sea or a border.
                log.info(text)
            else:
                warn(text)

    def warn(self, advice: str = "", blanks: bool = True) -> None:
        """Warn of the sites out of range, and of any `blanks`. `advice` says where the flags are."""
        if blanks:
            self._warn_of_blanks()
        if self._outside:
            lines = [
                f"{self._source}{self._outside:,} of {counted(self._sites, self._noun)} "
                f"({100 * self._outside / self._sites:.3g}%) lie outside the fitted range. {advice}".strip()
            ]
            worst = [
                j for j in np.argsort(-self._below - self._above, kind="stable") if self._below[j] + self._above[j]
            ]
            for j in worst[:_MOST_NAMED]:
                sides = f"{self._below[j]:,} below and {self._above[j]:,} above"
                lines.append(f"  {self.ranges.names[j]}: {sides}; {self._fitted(j)}.")
            if len(worst) > _MOST_NAMED:
                lines.append(f"  And {counted(len(worst) - _MOST_NAMED, 'more covariate')}.")
            warn("\n".join(lines))
        if self._far:
            warn(
                f"{self._source}{counted(self._far, self._noun)} lie far outside the fitted covariates. "
                f"{self._example} Check the units."
            )
