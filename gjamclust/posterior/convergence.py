"""The rule that says whether a run has converged.

Among thousands of R-hats the largest is mostly noise, so the usual limits (Vehtari et al. 2021) hold for 95% of
each variable's quantities, and looser ones for every single quantity. A variable may ask for the looser alone.

The partition mixes more slowly than all that is predicted from it, so it has its own verdict.
"""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gjamclust.posterior.associations import factor_use
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.quantities import Quantities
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
    """Its own `shortfall`, the titles of its `quantities`, and the `mates_rhat` that holds for `SHARE` of species."""
    factors: dict[str, Any] | None = None
    """Their `eigenvalues`, and whether they are `too_few`."""

    @property
    def converged(self) -> bool:
        """Whether all but the partition meets the rule."""
        return self.shortfall <= 1

    @property
    def partition_converged(self) -> bool | None:
        """Whether the partition meets its own limits. None for a model without clusters."""
        return None if self.partition is None else self.partition["shortfall"] <= 1

    @property
    def overall_shortfall(self) -> float:
        """The `shortfall` with that of the partition included."""
        return max(self.shortfall, self.partition["shortfall"] if self.partition else 0.0)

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
        if loose := [title for title, group in self.groups.items() if group.get("loose")]:
            rule += f"; only the looser limits for {', '.join(loose)}"
        if self.partition:
            rule += (
                f"; the partition is judged apart, by {', '.join(self.partition['quantities'])} and an R-hat <= "
                f"{MATES_RHAT} for the cluster mates of {SHARE:.0%} of the species"
            )
        return rule

    def brief(self) -> dict[str, Any]:
        """Return the verdicts and the figures of each kind of quantity, without the values of single quantities."""
        figures: dict[str, Any] = {"quantities": self.groups, "worst_species": self.worst_species}
        figures |= {"partition_converged": self.partition_converged, "too_few_factors": self.too_few_factors}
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


def judge(draws: Draws, quantities: Sequence[Quantities], values: dict[str, np.ndarray]) -> Convergence:
    """Apply the rule to `values`, which holds each variable's rows of R-hat, bulk ESS and tail ESS."""
    groups, shortfall, suspects = {}, 0.0, []
    of_partition = {}
    for group in quantities:
        rows = values[group.variable]
        looser = shortfalls(rows, WORST_RHAT, WORST_ESS)
        strict = looser if group.loose else shortfalls(rows)
        most = np.quantile(strict[varying_rows(rows)], SHARE, method="inverted_cdf")
        missed = max(most, looser.max())
        groups[group.title] = {**_figures(rows), "converged": bool(missed <= 1)}
        if group.loose:
            groups[group.title]["loose"] = True
        if group.variable in PARTITION_VARIABLES and "cluster" in draws:
            of_partition[group.title] = float(missed)
        else:
            shortfall = max(shortfall, float(missed))
        for index in np.argsort(-strict, kind="stable")[:200]:
            if strict[index] > 1 and not np.isnan(rows[index, 0]):
                suspects += [(strict[index], name) for name in group.species(index)]
    names = dict.fromkeys(name for _, name in sorted(suspects, key=lambda suspect: -suspect[0]))
    length = next(iter(draws.values())).shape[1]
    partition = _partition(draws, of_partition) if of_partition else None
    factors = factor_use(draws) if "loadings" in draws and length else None
    return Convergence(length, shortfall, groups, list(names)[:_NAMED_SPECIES], values, partition, factors)


def _partition(draws: Draws, missed: dict[str, float]) -> dict[str, Any]:
    """Return the partition's entry of `Convergence`. `missed` has the shortfall of each of its variables."""
    from gjamclust.posterior.diagnostics import FEWEST_DRAWS, mates_rhat

    rhat = np.inf
    if draws["cluster"].shape[1] >= FEWEST_DRAWS:
        rhat = float(np.quantile(mates_rhat(draws["cluster"]), SHARE, method="inverted_cdf"))
    shortfall = max(*missed.values(), (rhat - 1) / (MATES_RHAT - 1))
    return {"shortfall": shortfall, "quantities": list(missed), "mates_rhat": rhat}


def assess(
    draws: Draws,
    quantities: Sequence[Quantities],
    jobs: int = 1,
    poll: Callable[[], None] = lambda: None,
    folder: Path | None = None,
) -> Convergence:
    """Diagnose the draws of these quantities, and apply the rule. The last three arguments are those of `diagnose`."""
    from gjamclust.posterior.diagnostics import diagnose

    try:
        values = {group.variable: diagnose(draws, group, jobs, poll, folder) for group in quantities}
    except OSError as error:
        raise WriteError(Path(folder or tempfile.gettempdir(), "diagnostics"), error) from error
    return judge(draws, quantities, values)
