"""The settings of a simulated community."""

from dataclasses import dataclass
from typing import Any

from gjamclust.settings.data import RESPONSES
from gjamclust.settings.declare import Settings, setting
from gjamclust.settings.model import CLUSTERED

SCENARIOS = ("constant", "environment", "abundance")


@dataclass(frozen=True)
class CommunitySettings(Settings):
    """Community."""

    sites: int = setting(900, int, "Number of sites.", low=1, high=10_000_000)
    species: int = setting(60, int, "Number of species.", low=1, high=20_000)
    clusters: int | None = setting(
        None, int, "Number of clusters. Default: 6, fewer if the species are too few.", metavar="K", low=1
    )
    scatter: float = setting(
        0.0,
        float,
        "The share of the loadings' variance that lies within clusters. 0 ties the loadings of a cluster.",
        metavar="SHARE",
        low=0,
        high=1,
    )
    factors: int = setting(5, int, "Latent factors. 0 makes the species independent.", metavar="R", low=0, high=50)
    covariates: int = setting(2, int, "Standard normal covariates, named x1, x2, ...", low=0, high=100)
    response: str = setting(
        "presence",
        str,
        f"One of {', '.join(RESPONSES)}; a comma list, which the species take in turn; or mixed, for all six.",
        metavar="TYPE",
    )
    effort: float = setting(
        1.0,
        float,
        "Ratio of the largest sampling effort to the smallest. It scales any counts, and is else a term.",
        metavar="RATIO",
        low=1,
        high=1e6,
    )
    count_power: float = setting(
        0.0, float, "The Box-Cox power of the link of counts. 0 makes them lognormal.", metavar="P", low=0, high=1
    )
    zeros: str | None = setting(
        None,
        str,
        "How abundance and fraction get their zeros. Traits, the tree and the clusters act on a hurdle's presences. "
        "Default: hurdle.",
        choices=("hurdle", "censored"),
    )
    missing: float = setting(0.0, float, "Share of the cells that are missing.", metavar="SHARE", low=0, high=0.95)
    visits: int | None = setting(
        None,
        int,
        "Visit each site so many times. Detection depends on w1 of the visit and w2 of the site.",
        low=2,
        high=1000,
    )
    detection: float = setting(
        0.5, float, "The typical chance to see a species on a visit, where it is.", metavar="P", low=0.01, high=0.99
    )
    plots: int | None = setting(None, int, "Put the sites in so many plots. x1 is then measured once a plot.", low=2)
    regions: int | None = setting(None, int, "Put the plots in so many regions.", low=2)
    observers: int | None = setting(None, int, "Deal the sites out to so many observers, across the plots.", low=2)
    years: int | None = setting(None, int, "Deal the sites out to so many years, 1 to 3 apart.", low=2)
    level_sd: float = setting(
        0.5, float, "The sd of each species' own effects at each of those levels.", metavar="SD", low=0, high=100
    )
    level_factor_sd: float = setting(
        0.5, float, "The typical sd of what each of those levels adds to a factor.", metavar="SD", low=0, high=100
    )
    slope_sd: float = setting(
        0.0,
        float,
        "The sd among plots of the slope of each covariate that varies in them.",
        metavar="SD",
        low=0,
        high=100,
    )
    time_range: float = setting(
        5.0, float, "The years over which a correlation falls to 1/e.", metavar="T", low=0, exclusive=True
    )
    spatial_range: float | None = setting(
        None,
        float,
        "Put the sites, or plots, in a square of side 1,000, where a correlation falls to 1/e over this distance. "
        "The factors and the last covariate are then smooth.",
        metavar="D",
        low=0.001,
    )
    spatial_share: float = setting(
        0.8, float, "The smooth share of each factor's variance among sites.", metavar="SHARE", low=0, high=1
    )
    field_sd: float = setting(
        0.0, float, "The sd of each species' own Matern 3/2 field of that range.", metavar="SD", low=0, high=100
    )
    traits: int = setting(0, int, "Standard normal traits of the species, named t1, t2, ...", low=0, high=100)
    trait_share: float = setting(
        0.4, float, "The share of each coefficient's variance that the traits explain.", metavar="SHARE", low=0, high=1
    )
    phylo_signal: float | None = setting(
        None, float, "Draw a tree, which explains this share of what the traits leave.", metavar="SHARE", low=0, high=1
    )
    seed: int | None = setting(None, int, "Seed of the random numbers. Default: drawn afresh.", low=0, high=2**63 - 1)


@dataclass(frozen=True)
class SimulateSettings(Settings):
    """Model and output."""

    model: str = setting(
        "probit",
        str,
        "The clustered probit model (also named dp, dp_c or py_c), the same without clusters (lvm) or without "
        "correlations (sdm), or the Markov network of Harris (2016), with 200 sites and 20 species by default.",
        choices=("probit", *CLUSTERED, "lvm", "sdm", "markov"),
    )
    scenario: str | None = setting(None, str, "The landscape of markov. Default: constant.", choices=SCENARIOS)
    allow_absent: bool = setting(
        False, bool, "Stop a Markov landscape after 1,000 rounds, even if a species is then at no site."
    )
    out: Any = setting(None, None, "The folder for the tables and the truth.", metavar="DIR", path=True)
    overwrite: bool = setting(False, bool, "Replace tables that are already in the folder.")
