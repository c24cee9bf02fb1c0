"""The rule that says whether a run has converged.

Among thousands of R-hats the largest is mostly noise, so the usual limits (Vehtari et al. 2021) hold for 95% of
each variable's quantities, and looser ones for every single quantity. A variable may ask for the looser alone.

The partition mixes more slowly than all that is predicted from it, so it has its own verdict, by which species
share a cluster. A run waits for that only if its settings ask about clusters, and never for their number or scatter.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gjamclust.models.factor_count import MOST_CHOSEN
from gjamclust.posterior.associations import factor_use
from gjamclust.posterior.draws import Draws, last_half
from gjamclust.posterior.quantities import LOADINGS, Quantities
from gjamclust.record import Record
from gjamclust.tables.atomic import WriteError

SHARE = 0.95
RHAT, ESS = 1.01, 400
WORST_RHAT, WORST_ESS = 1.05, 100
_RULE = (
    f"R-hat <= {RHAT} and bulk and tail ESS >= {ESS} for {SHARE:.0%} of each kind of quantity, "
    f"and R-hat <= {WORST_RHAT} and ESS >= {WORST_ESS} for all"
)
MATES_RHAT = 1.03
"""An average over a species' pairs has little noise. With four chains, this asks about as much as an ESS of 100."""
PARTITION_VARIABLES = ("n_clusters", "scatter")
"""These are diagnosed but not judged. K counts stray species, and is the slowest and least useful number of a run."""
SIGNAL = "phylo_signal"
ZERO_ERROR = 0.01
"""The limit on the Monte Carlo error of the mean of a quantity that is mostly 0."""
_CHANGED_SHORTFALL = 2.0
"""By chance alone, half of a run can meet limits that the whole just misses."""
_NAMED_SPECIES = 5


@dataclass(frozen=True, eq=False)
class Convergence:
    """The diagnostics of a run at one length."""

    draws: int
    shortfall: float
    """Roughly how many times as long the run must be, the partition aside. At most 1 once it has converged; infinite
    if unknown."""
    groups: dict[str, dict[str, Any]]
    """The figures of each kind of quantity."""
    worst_species: list[str]
    """Those with a quantity outside the strictest limits that apply to it, worst first."""
    values: dict[str, np.ndarray]
    """For each variable, rows of R-hat, bulk ESS and tail ESS."""
    partition: dict[str, Any] | None = None
    """Its own `shortfall`, whether it is `awaited`, the `mates_rhat` that holds for `SHARE` of the species, and the
    titles of its `quantities`, which are diagnosed but not judged."""
    factors: dict[str, Any] | None = None
    """Their `eigenvalues`, and whether they are `too_few`."""
    changed_state: list[str] = field(default_factory=list)
    """The quantities that fall short because the first half of the draws differs from the last."""
    discarded: int = 0
    """How many of the `draws` of each chain were left out at its start."""

    @property
    def converged(self) -> bool:
        """Whether all but the partition meets the rule."""
        return self.shortfall <= 1

    @property
    def failing(self) -> list[str]:
        """The titles of the kinds of quantity that keep the run from having `converged`."""
        unjudged = self.partition["quantities"] if self.partition else []
        return [title for title, group in self.groups.items() if not group["converged"] and title not in unjudged]

    @property
    def partition_converged(self) -> bool | None:
        """Whether the chains agree on which species share a cluster. None for a model without clusters."""
        return None if self.partition is None else self.partition["shortfall"] <= 1

    @property
    def awaits_partition(self) -> bool:
        """Whether the run is to go on until its partition has converged."""
        return bool(self.partition and self.partition["awaited"])

    @property
    def overall_shortfall(self) -> float:
        """The `shortfall`, with that of the partition included if the run awaits it."""
        if self.partition and self.awaits_partition:
            return float(max(self.shortfall, self.partition["shortfall"]))
        return self.shortfall

    @property
    def too_few_factors(self) -> bool:
        return bool(self.factors and self.factors["too_few"])

    @property
    def sound(self) -> bool:
        """Whether there is nothing to warn of."""
        return self.overall_shortfall <= 1 and not self.too_few_factors

    @property
    def rule(self) -> str:
        """The rule as it applies to this run, in words."""
        rule = _RULE
        unjudged = self.partition["quantities"] if self.partition else []
        if loose := [title for title, group in self.groups.items() if group.get("loose") and title not in unjudged]:
            rule += f"; only the looser limits for {', '.join(loose)}"
        if SIGNAL in self.values or "scatter" in self.values:
            rule += f"; what is mostly 0 needs only a Monte Carlo error of {ZERO_ERROR}"
        if self.partition:
            rule += (
                f"; none for {' and '.join(self.partition['quantities'])}; the mixture's partition is judged apart, by "
                f"an R-hat <= {MATES_RHAT} for the cluster mates of {SHARE:.0%} of the species"
            )
        if self.partition and not self.awaits_partition:
            rule += ", and is not waited for"
        return rule

    def brief(self) -> dict[str, Any]:
        """Return the verdicts and the figures of each kind of quantity, without the values of single quantities."""
        figures: dict[str, Any] = {"quantities": self.groups, "worst_species": self.worst_species}
        figures |= {"partition_converged": self.partition_converged, "too_few_factors": self.too_few_factors}
        figures |= {"awaits_partition": self.awaits_partition, "changed_state": self.changed_state}
        return {"converged": self.converged, "draws": self.draws, "rule": self.rule, **figures}


def shortfalls(values: np.ndarray, rhat: float = RHAT, ess: float = ESS) -> np.ndarray:
    """Return the factor by which each row of R-hat, bulk and tail ESS misses the limits. Up to 1, it meets them.

    Both R-hat - 1 and 1 / ESS fall as 1 / draws, so this is roughly how many times as long the run must be.
    """
    missed = np.fmax((values[:, 0] - 1) / (rhat - 1), ess / values[:, 1:].min(axis=1))
    return np.where(np.isnan(missed), np.inf, missed)


def varying_rows(values: np.ndarray) -> np.ndarray:
    """Return the positions of the quantities that vary, or of all if none does. Scales and cut points may be fixed."""
    varying = np.flatnonzero(~np.isnan(values[:, 0]))
    return varying if varying.size else np.arange(len(values))


def _figures(values: np.ndarray) -> dict[str, Any]:
    """Return the count of these quantities, and the median, 95% point and worst of their R-hat and ESS."""
    varying = values[~np.isnan(values[:, 0])]
    constant = len(values) - len(varying) if np.isfinite(values[:, 1]).all() else 0
    figures: dict[str, Any] = {"count": len(values), "constant": constant}
    for column, name in enumerate(("rhat", "ess_bulk", "ess_tail")):
        shares = (0.5, SHARE, 1.0) if name == "rhat" else (0.5, 1 - SHARE, 0.0)
        points = np.quantile(varying[:, column], shares, method="nearest").tolist() if len(varying) else [None] * 3
        figures[name] = dict(zip(("median", "most", "worst"), points, strict=True))
    return figures


def _missed(draws: Draws, group: Quantities, rows: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the shortfall of a kind of quantity, and that of each one by the looser and by its own strictest limits.

    A signal, or a correlation of a species in the null cluster, can be exactly 0 in most draws. Its rare visits
    elsewhere say little by their ranks, so it also passes if the Monte Carlo error of its mean is small. Like a
    constant, it does not count towards the share that must meet the stricter limits.
    """
    from gjamclust.posterior.diagnostics import zeros_and_variances

    looser = shortfalls(rows, WORST_RHAT, WORST_ESS)
    strict = looser if group.loose else shortfalls(rows)
    counted = varying_rows(rows)
    can_be_zero = group.variable == SIGNAL or (group.variable in LOADINGS and "scatter" in draws)
    if can_be_zero and strict.max() > 1 and np.isfinite(rows[:, 1]).all():
        zeros, variances = zeros_and_variances(draws, group)
        mostly_zero = zeros > 0.5
        looser = np.where(mostly_zero, np.minimum(looser, variances / rows[:, 1] / ZERO_ERROR**2), looser)
        strict = np.where(mostly_zero, looser, strict)
        counted = counted[~mostly_zero[counted]]
    most = np.quantile(strict[counted], SHARE, method="inverted_cdf") if counted.size else 0.0
    return float(max(most, looser.max())), looser, strict


def _partition(draws: Draws, titles: list[str], awaited: bool) -> dict[str, Any]:
    """Return the partition's entry of `Convergence`. `titles` are those of its quantities that are not judged."""
    from gjamclust.posterior.diagnostics import FEWEST_DRAWS, mates_rhat

    rhat = np.inf
    if draws["cluster"].shape[1] >= FEWEST_DRAWS:
        rhat = float(np.quantile(mates_rhat(draws["cluster"]), SHARE, method="inverted_cdf"))
    return {"shortfall": (rhat - 1) / (MATES_RHAT - 1), "awaited": awaited, "quantities": titles, "mates_rhat": rhat}


@dataclass(frozen=True, eq=False)
class Judge:
    """The rule as it applies to one run, with the means to diagnose it. The last three are those of `diagnose`."""

    quantities: Sequence[Quantities]
    model: Record = field(default_factory=dict)
    """The `settings` and the `factor_choice` of the run's sampler, if it has factors."""
    discarded: int = 0
    """How many of each chain's first stored draws the draws that are judged leave out."""
    jobs: int = 1
    poll: Callable[[], None] = lambda: None
    folder: Path | None = None

    def assess(self, draws: Draws, known: Mapping[str, np.ndarray] | None = None, explain: bool = True) -> Convergence:
        """Diagnose the draws, but for the variables whose values are `known`, and apply the rule.

        With `explain`, also look for quantities that fall short because the chains changed state.
        """
        groups, values, shortfall, suspects, changed = {}, dict(known or {}), 0.0, [], []
        for group in self.quantities:
            if group.variable not in values:
                values[group.variable] = self._diagnose(draws, group)
            rows = values[group.variable]
            missed, looser, strict = _missed(draws, group, rows)
            groups[group.title] = {**_figures(rows), "converged": missed <= 1}
            if group.loose:
                groups[group.title]["loose"] = True
            if group.variable in PARTITION_VARIABLES:
                continue
            shortfall = max(shortfall, missed)
            if explain and missed > 1 and (name := self._changed_state(draws, group, looser)):
                changed.append(name)
            for index in np.argsort(-strict, kind="stable")[:200]:
                if strict[index] > 1 and not np.isnan(rows[index, 0]):
                    suspects += [(strict[index], name) for name in group.species(index)]
        names = list(dict.fromkeys(name for _, name in sorted(suspects, key=lambda suspect: -suspect[0])))
        length = next(iter(draws.values())).shape[1]
        partition = factors = None
        if "cluster" in draws:
            titles = [group.title for group in self.quantities if group.variable in PARTITION_VARIABLES]
            partition = _partition(draws, titles, self._awaits_partition)
        if "loadings" in draws and length:
            factors = factor_use(draws)
            if self.model.get("factor_choice") == "chosen" and draws["loadings"].shape[3] < MOST_CHOSEN:
                factors["too_few"] = False  # The pilot would have grown if its last factor had been large.
        found = shortfall, groups, names[:_NAMED_SPECIES], values, partition, factors
        return Convergence(self.discarded + length, *found, changed, self.discarded)

    @property
    def _awaits_partition(self) -> bool:
        """Whether the model asks about the mixture's clusters, by exact ties or by a stated belief."""
        settings = self.model.get("settings", {})
        return settings.get("scatter") == 0 or settings.get("clusters") is not None

    def _diagnose(self, draws: Draws, group: Quantities) -> np.ndarray:
        from gjamclust.posterior.diagnostics import diagnose

        try:
            return diagnose(draws, group, self.jobs, self.poll, self.folder)
        except OSError as error:
            raise WriteError(Path(self.folder or tempfile.gettempdir(), "diagnostics"), error) from error

    def _changed_state(self, draws: Draws, group: Quantities, missed: np.ndarray) -> str | None:
        """Return the name of the worst quantity if all the draws miss the looser limits widely, and the last half not.

        `missed` has the shortfalls by those limits. Half of a run that is merely too short does worse than the whole.
        """
        if missed.max() < _CHANGED_SHORTFALL:
            return None
        later = {group.variable: last_half(draws[group.variable])}
        if shortfalls(self._diagnose(later, group), WORST_RHAT, WORST_ESS).max() > 1:
            return None
        labels = ", ".join(group.labels(int(missed.argmax())))
        return f"{group.title} ({labels})" if labels else group.title


def assess(draws: Draws, quantities: Sequence[Quantities]) -> Convergence:
    """Diagnose the draws of these quantities, and apply the rule without waiting for any partition."""
    return Judge(quantities).assess(draws)
