"""Find the partition prior that has a given mean, and perhaps a given spread, of the number of clusters."""

import math
from collections.abc import Callable

from gjamclust.errors import InputError
from gjamclust.priors.partition import ClusterLaw, PartitionPrior
from gjamclust.settings.model import CLUSTERED
from gjamclust.wording import counted, warn

DISCOUNT = 0.5
ALPHA_VARIANCE = 20.0
MAX_SPECIES = 100_000
NEARLY_ALL = 0.9
"""The share of the most reachable that stands in for a prior mean of one cluster for each atom."""

_DISCOUNTS = (0.0, 0.99)
_SHAPES = (0.1, 1e6)
_LOG_ALPHAS = (-25.0, 120.0)

_Solution = tuple[PartitionPrior, float]
"""A prior with the wanted mean of K, and the standard deviation of K under it."""


def calibrate(
    model: str,
    species: int,
    clusters: float | None = None,
    clusters_sd: float | None = None,
    discount: float | None = None,
    atoms: int | None = None,
) -> PartitionPrior:
    """Return the prior under which the number of clusters K has the mean `clusters`, and any sd `clusters_sd`.

    None asks for a default. `dp` is not calibrated: its alpha is the number of species.
    """
    _check_options(model, species, clusters_sd, discount)
    fills_atoms = clusters is not None and clusters == atoms
    atoms = species if atoms is None else atoms
    if model == "dp":
        return PartitionPrior(model, species, atoms, float(species))
    target = default_clusters(species, atoms) if clusters is None else clusters
    discount = DISCOUNT if discount is None else discount
    size = f"{species} species and {counted(atoms, 'atom')}"
    if min(species, atoms) == 1:
        if target != 1 or clusters_sd:
            raise InputError(f"With {size} there is always one cluster. Leave out --clusters and --clusters-sd.")
        if model == "py_c":
            return PartitionPrior(model, species, atoms, 1.0, discount)
        return PartitionPrior(model, species, atoms, None, 0.0, 1.0, 1.0)
    if fills_atoms and atoms <= species:
        target = NEARLY_ALL * most_clusters(species, atoms)
        warn(
            f"No prior is sure to fill all {atoms} atoms, so the prior mean number of clusters is "
            f"{target:.4g}, which is {NEARLY_ALL} of the most that can be reached."
        )
    if not _reachable(target, species, atoms):
        most = math.floor(most_clusters(species, atoms) * 100 + 1e-6) / 100
        remedy = "For a single cluster use --atoms 1." if target < 1.001 else "More --atoms raise the upper end."
        raise InputError(
            f"--clusters {target:g} cannot be reached: with {size}, the prior mean number of clusters lies "
            f"strictly between 1 and {most:g}. {remedy}"
        )

    if model == "py_c":
        if clusters_sd is None:
            return _pitman_yor(ClusterLaw(species, atoms, discount), target)[0]
        return _match_sd(lambda s: _pitman_yor(ClusterLaw(species, atoms, s), target), _DISCOUNTS, clusters_sd)
    law = ClusterLaw(species, atoms, 0.0)
    if clusters_sd is None:
        return _dirichlet(law, target, lambda mean: mean * mean / ALPHA_VARIANCE)[0]
    spreads = (-math.log(_SHAPES[1]), -math.log(_SHAPES[0]))
    return _match_sd(lambda spread: _dirichlet(law, target, lambda _: math.exp(-spread)), spreads, clusters_sd)


def most_clusters(species: int, atoms: int) -> float:
    """Return the limit of E[K] as alpha grows, where every species picks an atom uniformly."""
    return 1.0 if atoms == 1 else -atoms * math.expm1(species * math.log1p(-1.0 / atoms))


def default_clusters(species: int, atoms: int) -> float:
    """Return the default prior mean of K: round(sqrt(species)), or else the middle of the reachable range."""
    usual = round(math.sqrt(species))
    return float(usual) if _reachable(usual, species, atoms) else round((1.0 + most_clusters(species, atoms)) / 2, 2)


def _reachable(target: float, species: int, atoms: int) -> bool:
    """Return whether some alpha gives K the prior mean `target`."""
    return 1.0 + 1e-6 < target < most_clusters(species, atoms) - 1e-6


def _check_options(model: str, species: int, clusters_sd: float | None, discount: float | None) -> None:
    """Refuse a model without clusters, too many species, or a discount that cannot be used."""
    if model not in CLUSTERED:
        raise InputError(f"--model {model} has no clusters, so no prior to calibrate. Choose dp, dp_c or py_c.")
    if not 1 <= species <= MAX_SPECIES:
        raise InputError(f"The clustered models take 1 to {MAX_SPECIES:,} species, not {species:,}.")
    if discount is not None and clusters_sd is not None:
        raise InputError("--clusters-sd determines the discount, so give either it or --discount, not both.")
    if discount is not None and not 0.0 <= discount < 1.0:
        raise InputError(f"--discount is {discount:g}, but must be at least 0 and below 1.")


def _pitman_yor(law: ClusterLaw, target: float) -> _Solution:
    """Return the `py_c` prior with the law's discount and E[K] = `target`, and the sd of K under it."""

    def moments(log_offset: float) -> tuple[float, float]:
        return law.moments(law.tables(math.exp(log_offset) - law.discount))

    root = _match_mean(moments, target)
    prior = PartitionPrior("py_c", law.species, law.atoms, math.exp(root) - law.discount, law.discount)
    return prior, math.sqrt(moments(root)[1])


def _dirichlet(law: ClusterLaw, target: float, shape_at: Callable[[float], float]) -> _Solution:
    """Return the `dp_c` prior with E[K] = `target`, and the sd of K under it.

    `shape_at` gives the shape of alpha's gamma prior from its mean, which leaves one unknown.
    """

    def gamma(log_mean: float) -> tuple[float, float]:
        shape = min(shape_at(math.exp(log_mean)), 1e12)
        return shape, shape / math.exp(log_mean)

    def moments(log_mean: float) -> tuple[float, float]:
        return law.moments(law.gamma_tables(*gamma(log_mean), moments_only=True))

    root = _match_mean(moments, target)
    return PartitionPrior("dp_c", law.species, law.atoms, None, 0.0, *gamma(root)), math.sqrt(moments(root)[1])


def _match_mean(moments: Callable[[float], tuple[float, float]], target: float) -> float:
    """Return the x, a log of alpha, at which the first of `moments(x)` is `target`."""

    def excess(x: float) -> float:
        return moments(x)[0] / target - 1.0

    near, at_near = 1.0, excess(1.0)
    step = 1.0 if at_near < 0.0 else -1.0
    while near not in _LOG_ALPHAS:
        far = min(max(near + step, _LOG_ALPHAS[0]), _LOG_ALPHAS[1])
        at_far = excess(far)
        if at_far * at_near <= 0.0:
            return _root(excess, (near, at_near), (far, at_far), 1e-12)
        near, at_near, step = far, at_far, 2.0 * step
    raise InputError(f"--clusters {target:g} is too near the end of its range. Choose a less extreme value.")


def _match_sd(solve: Callable[[float], _Solution], ends: tuple[float, float], wanted: float) -> PartitionPrior:
    """Return the prior `solve(x)` under which K has the sd `wanted`. The sd grows with x between the `ends`."""
    (prior, least), (_, most) = solve(ends[0]), solve(ends[1])
    if not least <= wanted <= most:
        raise InputError(
            f"--clusters-sd {wanted:g} cannot be reached: for {prior.model} with {prior.species} species and a "
            f"mean of {prior.mean:g} clusters, it lies between {math.ceil(least * 1000) / 1000:g} and "
            f"{math.floor(most * 1000) / 1000:g}."
        )
    low, high = (ends[0], least / wanted - 1.0), (ends[1], most / wanted - 1.0)
    return solve(_root(lambda x: solve(x)[1] / wanted - 1.0, low, high, 1e-9))[0]


def _root(
    function: Callable[[float], float], old: tuple[float, float], new: tuple[float, float], tolerance: float
) -> float:
    """Return a root of `function` between two (x, value) pairs of opposite sign, by the Illinois method.

    Importing scipy.optimize would take longer than this runs.
    """
    (a, at_a), (b, at_b) = old, new
    while abs(at_b) > tolerance and abs(b - a) > 1e-13:
        x = b - at_b * (b - a) / (at_b - at_a)
        at_x = function(x)
        a, at_a = (b, at_b) if at_x * at_b < 0.0 else (a, at_a / 2.0)
        b, at_b = x, at_x
    return b
