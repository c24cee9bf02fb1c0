"""The settings that say which data are fitted, and how they are read."""

from dataclasses import dataclass
from typing import Any

from gjamclust.errors import InputError
from gjamclust.settings.declare import Settings, option, setting

RESPONSES = ("presence", "ordinal", "count", "continuous", "abundance", "fraction")
WRITTEN_RESPONSES = (*RESPONSES, "percent")
"""A percentage becomes a fraction as it is read."""
FROM_COUNTS = ("total", "sum")
"""The values of --effort that work it out from the counts."""
LAYOUTS = ("wide", "long", "transposed")
_OF_COORDINATES = ("lonlat", "planar", "cell_size", "neighbours")
DESIGN = ("site_groups", "slopes", "time", "coordinates", *_OF_COORDINATES)
"""The settings that say how sites depend on one another."""
NICHES = ("traits", "trait_formula", "tree", "taxonomy", "missing_tips")
"""The settings that describe the species."""
VISITS = ("visit_column", "detection", "visits")
"""The settings of repeated visits."""


@dataclass(frozen=True)
class DataSettings(Settings):
    """Data."""

    occurrences: Any = setting(None, None, "The table of sites by species.", metavar="FILE", path=True)
    sites: Any = setting(
        None, None, "Covariates, joined to the occurrences by the site label.", metavar="FILE", path=True
    )
    formula: str | None = setting(
        None, str, "R-style formula, such as 'soil + poly(elev, 2)'. '1' asks for no covariate.", metavar="TEXT"
    )
    where: str | None = setting(
        None,
        str,
        "Use only these sites or records, such as split=train or 'year>=2010 & region=N,S'.",
        metavar="COLUMN=VALUE",
    )
    min_presences: int = setting(1, int, "Drop species found at fewer sites of the whole table.", low=0)
    response: Any = setting(
        "presence",
        None,
        f"One of {', '.join(WRITTEN_RESPONSES)}, or a file that gives each species its type.",
        metavar="TYPE|FILE",
        choices=WRITTEN_RESPONSES,
        path=True,
    )
    effort: str | None = setting(
        None,
        str,
        "The column of sites with the sampling effort. 'total' is the size factor of sequencing reads, and 'sum' a "
        "site's plain total. Default: total for a table that is recognised as reads, and else none.",
        metavar="COLUMN|total|sum|none",
    )
    effort_term: str | None = setting(
        None,
        str,
        "Whether log effort is a term, besides scaling any counts. Default: yes, unless the formula uses the column, "
        "or the effort comes from the counts that are fitted.",
        choices=("yes", "no"),
    )
    binarize: bool = setting(False, bool, "Turn every value above 0 into a presence.")
    drop_incomplete_sites: bool = setting(
        False, bool, "Drop the sites with a missing covariate or effort, and records without a site."
    )
    layout: str | None = setting(
        None,
        str,
        "Sites by species, records (site, species, value), or species by sites. Default: worked out from the table.",
        choices=LAYOUTS,
    )
    headerless: str | None = setting(
        None,
        str,
        "The files whose first row is no header. Their columns are V1, V2, ..., or X1, X2, ... for the sites.",
        choices=("occurrences", "sites", "both", "none"),
    )
    label_column: str | None = setting(
        None,
        str,
        "The column of site labels, or several as in plot:year, in each table that has them. 'none' pairs the rows in "
        "order. Default: the first.",
        metavar="NAME|none",
    )
    species_columns: Any = setting(
        None,
        None,
        "The species of a wide table: A,B,C, a range A:C, or a pattern Otu*. Without --sites, the other columns are "
        "the sites table. Default: all but the labels.",
        metavar="SPEC",
    )
    record_columns: Any = setting(
        None,
        None,
        "The columns of long records. SITE may be like plot:year. Default: by their names.",
        metavar="SITE,SPECIES[,VALUE]",
    )
    repeats: str | None = setting(
        None,
        str,
        "What several records, rows or columns of a species mean. Presences need neither. Default: refuse them.",
        choices=("sum", "max"),
    )
    keep_extremes: bool = setting(False, bool, "A value such as -9999, far from all others, is real.")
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
    visit_column: str | None = setting(
        None,
        str,
        "The column that tells repeated visits to a site apart. The model is then one of occupancy, in which a species "
        "that is there may be missed.",
        metavar="NAME",
    )
    detection: str | None = setting(
        None,
        str,
        "Formula of the chance to see a species on a visit, from columns of the visits and the sites. Default: 1.",
        metavar="FORMULA",
    )
    visits: Any = setting(
        None, None, "Covariates of the visits, joined to the occurrences by site and visit.", metavar="FILE", path=True
    )
    site_groups: Any = setting(
        None,
        None,
        "Sites that share a value share an effect, as with plot or observer. 'a:b' joins two columns, and 'a/b' means "
        "a and a:b. Unless the list has 'none', the sites table is searched for more.",
        metavar="COLUMN,...|none",
    )
    slopes: str = setting(
        "auto",
        str,
        "Whether each level has slopes for the terms that vary within its units. '(x + w | plot)' in the formula names "
        "one level's slopes, and '(1 | plot)' gives it none.",
        choices=("auto", "none"),
    )
    time: str | None = setting(
        None,
        str,
        "Years or dates, evenly spaced or not. Near times have similar effects. Default: a column named year or date.",
        metavar="COLUMN|none",
    )
    date_order: str | None = setting(
        None,
        str,
        "The order of year, month and day in dates such as 240131 or 01/02/24. 'none' takes them as plain numbers. "
        "Default: the only one that fits.",
        choices=("ymd", "dmy", "mdy", "ym", "my", "none"),
    )
    coordinates: Any = setting(
        None,
        None,
        "Near sites have similar scores, and each species a smooth field. Coordinates may repeat. Default: columns "
        "named like x and y, if near sites are alike.",
        metavar="X[,Y]|none",
    )
    lonlat: bool = setting(False, bool, "The coordinates are longitude and latitude, in degrees. Distances are in km.")
    planar: bool = setting(False, bool, "The coordinates are distances on a map, although they look like degrees.")
    cell_size: float | str | None = setting(
        None,
        float,
        "In place of its smooth field, give each species its own effect in each square of this side, or neither.",
        metavar="D|none",
        choices=("none",),
        low=0,
        exclusive=True,
    )
    neighbours: int = setting(10, int, "Neighbours of each place in the spatial prior.", metavar="M", low=1, high=30)
    traits: Any = setting(
        None, None, "Table of species by traits, which may explain their responses.", metavar="FILE", path=True
    )
    trait_formula: str | None = setting(
        None, str, "Formula of the traits, such as 'log(mass) + diet'. Missing traits are sampled.", metavar="TEXT"
    )
    tree: Any = setting(
        None, None, "Phylogeny in Newick or Nexus, by which relatives may respond alike.", metavar="FILE", path=True
    )
    taxonomy: Any = setting(
        None, None, "In place of a tree, a table of species with their ranks or lineages.", metavar="FILE", path=True
    )
    missing_tips: str | None = setting(
        None, str, "Join species that the tree or taxonomy lacks to its root. Default: refuse them.", choices=("root",)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("site_groups", "coordinates", "species_columns", "record_columns"):
            object.__setattr__(self, name, _column_list(name, getattr(self, name)))
        if self.coordinates == "none":  # It undoes a config file's, with all that goes with them.
            for name in _OF_COORDINATES:
                object.__setattr__(self, name, getattr(DataSettings, name))
        if self.species_columns and (self.record_columns or self.layout not in (None, "wide")):
            raise InputError("--species-columns is for a wide table, with a row for each site. Leave it out.")
        if self.record_columns and self.layout not in (None, "long"):
            raise InputError(f"--record-columns is for long records, but --layout is {self.layout}.")
        if self.lonlat and self.planar:
            raise InputError("--lonlat and --planar contradict each other. Pass one of them.")
        for name in _OF_COORDINATES:
            if self.coordinates is None and getattr(self, name) not in (getattr(DataSettings, name), "none"):
                raise InputError(f"{option(name)} needs --coordinates, which names their columns.")
        if self.trait_formula is not None and self.traits is None:
            raise InputError("--trait-formula names columns of the traits table. Pass --traits too.")
        check_one_tree(self.tree, self.taxonomy)
        if self.missing_tips and self.tree is None and self.taxonomy is None:
            raise InputError("--missing-tips needs --tree or --taxonomy.")
        self._check_visits()

    def _check_visits(self) -> None:
        """Refuse options of visits without their column, and options that visits cannot go with."""
        if self.visit_column is None:
            if given := [name for name in VISITS if getattr(self, name) is not None]:
                raise InputError(f"{option(given[0])} needs --visit-column, which names the column of the visits.")
        elif not (self.binarize or self.says("presence")):
            raise InputError("Visits are fitted as detections. Pass --binarize in place of --response.")
        elif self.effort not in (None, "none"):
            raise InputError("With visits, effort acts on detection. In place of --effort, name it in --detection.")
        elif self.label_column == "none":
            raise InputError("Visits need the labels of their sites. Leave out --label-column none.")

    @property
    def effort_column(self) -> str | None:
        """The column of the sites table that holds the effort, if one does."""
        return None if self.effort in (*FROM_COUNTS, "none") else self.effort

    def says(self, response: str) -> bool:
        """Return whether `response` is this one type for all species."""
        return isinstance(self.response, str) and self.response == response


def check_one_tree(tree: Any, taxonomy: Any) -> None:
    """Refuse a tree beside a taxonomy."""
    if tree is not None and taxonomy is not None:
        raise InputError("--tree and --taxonomy both say how the species are related. Pass one of them.")


def _column_list(name: str, value: Any) -> str | None:
    """Return a list of columns as the text that the command line takes."""
    if isinstance(value, list | tuple) and all(isinstance(column, str) for column in value):
        value = ",".join(f"`{column}`" if "," in column else column for column in value)
    if value is not None and not (isinstance(value, str) and value.strip(", ")):
        remedy = " For independent sites, pass none." if name == "site_groups" else ""
        raise InputError(f"{option(name)} takes the names of columns, not {value!r}.{remedy}")
    return value
