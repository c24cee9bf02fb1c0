"""The settings that say which data are fitted, and how they are read."""

from dataclasses import dataclass
from typing import Any

from gjamclust.settings.declare import Settings, setting

RESPONSES = ("presence", "ordinal", "count", "continuous", "abundance", "fraction")
LAYOUTS = ("wide", "long", "transposed")


@dataclass(frozen=True)
class DataSettings(Settings):
    """Data."""

    occurrences: Any = setting(None, None, "The table of sites by species.", metavar="FILE", path=True)
    sites: Any = setting(
        None, None, "Covariates, joined to the occurrences by the site label in column 1.", metavar="FILE", path=True
    )
    formula: str | None = setting(
        None, str, "R-style formula, such as 'soil + poly(elev, 2)'. '1' asks for no covariate.", metavar="TEXT"
    )
    where: str | None = setting(
        None, str, "Use only these sites, such as split=train or 'year>=2010 & region=N,S'.", metavar="COLUMN=VALUE"
    )
    min_presences: int = setting(1, int, "Drop species found at fewer sites of the whole table.", low=0)
    response: Any = setting(
        "presence",
        None,
        f"One of {', '.join(RESPONSES)}, or a file that gives each species its type.",
        metavar="TYPE|FILE",
        choices=RESPONSES,
        path=True,
    )
    effort: str | None = setting(
        None, str, "The column of sites with the sampling effort of counts. 'total' uses row totals.", metavar="COLUMN"
    )
    binarize: bool = setting(False, bool, "Turn every value above 0 into a presence.")
    drop_incomplete_sites: bool = setting(False, bool, "Drop the sites with a missing covariate or effort.")
    layout: str | None = setting(
        None,
        str,
        "Sites by species, records (site, species, value), or species by sites. Default: worked out from the table.",
        choices=LAYOUTS,
    )
    empty_cells: str | None = setting(
        None,
        str,
        "What a blank or NA among the occurrences means. Default: missing, but a table without any 0 must say.",
        choices=("missing", "zero"),
    )
    unrecorded_sites: str | None = setting(
        None,
        str,
        "Whether sites that long records never mention were surveyed and found empty, or are to be ignored.",
        choices=("empty", "ignore"),
    )
