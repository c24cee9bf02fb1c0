"""Find the ranks in a table of species: in a lineage that fills one cell, or in columns among others."""

import dataclasses
import itertools
import re

import numpy as np

from gjamclust.data.traits import spaced
from gjamclust.errors import InputError
from gjamclust.tables.labels import listed, names_remarks, two_spellings
from gjamclust.tables.table import Table
from gjamclust.wording import tell

Rank = list[str | None]
"""The name of each species' taxon at one rank, or None."""

_MAIN_RANKS = ("domain", "kingdom", "phylum", "class", "order", "family", "tribe", "genus", "species")
_RANKS = [prefix + rank for rank in _MAIN_RANKS for prefix in ("super", "", "sub", "infra")]
"""The headings that name a rank, from the highest down."""
_MOST_RANKS = 50
_PREFIXES = {rank[0]: rank for rank in _MAIN_RANKS if rank != "tribe"} | {"t": "strain"}
"""The rank that a prefix such as `g__` stands for."""
_PREFIX = re.compile(r"([a-z])(?:__|:)")
_UNRANKED = re.compile(r"(super|sub)?(clade|division|section)[ ._]?\d*", re.IGNORECASE)
"""The headings of ranks that have no fixed place."""
_LINEAGE = re.compile("taxon|lineage|classification", re.IGNORECASE)
_NO_NAME = re.compile(
    r"[-.?]|[a-z]:|([a-z]|d_\d+)__|.*(_unclassified|incertae.sedis|metagenome)"
    r"|(([a-z]|d_\d+)__)?un(assigned|classified|cultured|identified|known)([ _].*)?",
    re.IGNORECASE,
)
"""What is written at a rank that has no name, such as `g__`, `Unassigned` or `Bacilli_unclassified`."""


def with_first_row(table: Table) -> Table:
    """Return a taxonomy with its header as a row again, if that holds a lineage: mothur and Greengenes write none."""
    if not any(heading.count(";") > 1 for heading in table.columns):
        return table
    columns = tuple(f"column {number}" for number in range(2, len(table.columns) + 2))
    cells = np.vstack([np.array(table.columns, object), table.cells])
    return dataclasses.replace(table, heading="", labels=[table.heading, *table.labels], columns=columns, cells=cells)


def read_ranks(table: Table) -> dict[str, Rank]:
    """Return the ranks of a taxonomy by name, from the highest down, and tell the user which they are."""
    refuse_distances(table)
    named = sorted(filter(_rank_name, table.columns), key=lambda column: _RANKS.index(_rank_name(column)))
    texts = [name for name in table.columns if not names_remarks(name) and table.number_share(name) < 1]
    lineages = [column for column in texts if _lineage_mark(table, column)]
    if named or any(map(_LINEAGE.search, lineages)):  # Other lists, as of foods or countries, are then no lineages.
        lineages = list(filter(_LINEAGE.search, lineages))
    if len(lineages) > 1 and len(named) < 2:
        raise InputError(f"{table.name}: the columns {listed(lineages)} all look like lineages. Keep one of them.")
    if lineages and len(named) < 2:
        return _without_gaps(_split_lineages(table, lineages[0]))
    if named:  # A status or a habit could nest among them by chance.
        texts = [column for column in texts if column in named or _UNRANKED.fullmatch(column)]
    usable = {*named, *texts}.difference(lineages)
    ranks = {column: list(map(_taxon, table.levels(column))) for column in table.columns if column in usable}
    ranks = {
        column: rank
        for column, rank in ranks.items()
        if _joins_some(rank) or (any(rank) and column in named and column in texts)
    }
    if not ranks:
        raise InputError(f"{table.name}: no column holds the names of a rank. Give columns such as family and genus.")
    if len(ranks) == 1 and _LINEAGE.search(only := next(iter(ranks))):
        raise InputError(
            f"{table.name}: {only!r} has no semicolons between ranks. Put them in, or if the column is one rank, give "
            "it that name, such as family."
        )
    columns = _in_order(ranks, [column for column in named if column in ranks], table.name)
    for column in columns:
        if pair := two_spellings(filter(None, ranks[column])):
            raise InputError(
                f"{table.name}: {listed(pair)} in {column} look like two spellings of one name. Correct one."
            )
    note = f"{table.name}: the ranks are {listed(columns, 20)}."
    if left_out := [column for column in table.columns if column not in columns]:
        note += f" Left out: {listed(left_out)}."
    tell(note)
    return _without_gaps({column: ranks[column] for column in columns})


def _rank_name(heading: str) -> str:
    """Return the rank that a heading such as `Family` or `family_name` names, or "" if it names none."""
    word = re.sub(r"[ ._]?name$", "", heading.casefold())
    return word if word in _RANKS else ""


def _taxon(text: str) -> str | None:
    """Return a taxon's name without the confidence that mothur adds, as in `Bacilli(98)`, or None if it has none."""
    name = re.sub(r"\([\d.]+\)$", "", text.strip()).strip('"')
    return None if not name or _NO_NAME.fullmatch(name) else name


def _joins_some(rank: Rank) -> bool:
    """Return whether two species share a name in this column, as they do not in one of common names."""
    names = list(filter(None, rank))
    return len(set(names)) < len(names)


def _lineage_mark(table: Table, column: str) -> str | None:
    """Return the mark that parts the ranks in at least half of a column's distinct texts, or None.

    A comma counts only under the heading of a lineage, or before a prefix, as in SINTAX's `d:Bacteria,p:Bacillota`.
    """
    distinct = set(filter(None, table.texts(column)))
    marks = ";|>," if _LINEAGE.search(column) or all(map(_PREFIX.match, distinct)) else ";|>"
    return next((mark for mark in marks if 2 * sum(mark in text for text in distinct) >= len(distinct) > 0), None)


def _aligned(lineages: list[list[str]]) -> list[list[str]]:
    """Return the lineages with blanks for the ranks that they skip, if the prefixes of all their names show those."""
    aligned = []
    for lineage in lineages:
        names = [name.strip() for name in lineage if _taxon(name)]
        by_letter = {prefix[1]: name for name in names if (prefix := _PREFIX.match(name))}
        if len(by_letter) < len(names) or not set(by_letter) <= set(_PREFIXES):
            return lineages
        aligned.append([by_letter.get(letter, "") for letter in _PREFIXES])
    return aligned


def _without_gaps(ranks: dict[str, Rank]) -> dict[str, Rank]:
    """Fill a species' blank rank from its fellows in the next rank down, where they agree. Else it would leave them."""
    listed_ranks = [rank for heading, rank in ranks.items() if _rank_name(heading) != "species"]
    for rank, below in reversed(list(itertools.pairwise(listed_ranks))):
        keys = list(zip(listed_ranks[0], below, strict=True))
        parents: dict[tuple[str | None, str | None], set[str]] = {}
        for key, name in zip(keys, rank, strict=True):
            if name and key[1]:
                parents.setdefault(key, set()).add(name)
        for species, key in enumerate(keys):
            if rank[species] is None and len(parents.get(key, ())) == 1:
                (rank[species],) = parents[key]
    return ranks


def _split_lineages(table: Table, column: str) -> dict[str, Rank]:
    """Return the ranks in a column of lineages. Each is named by its prefix, such as `g__`, or else by its number."""
    mark = _lineage_mark(table, column)
    lineages = [text.rstrip(f"{mark} ").split(mark) for text in table.texts(column)]
    if (longest := max(map(len, lineages))) > _MOST_RANKS:
        raise InputError(f"{table.name}: a lineage in {column!r} has {longest:,} ranks. The limit is {_MOST_RANKS}.")
    ranks: dict[str, Rank] = {}
    for cells in itertools.zip_longest(*_aligned(lineages), fillvalue=""):
        rank = list(map(_taxon, cells))
        prefixes = {re.split("__|:", name)[0] for name in rank if name}
        heading = _PREFIXES.get(prefixes.pop(), "") if len(prefixes) == 1 else ""
        if not heading or heading in ranks:
            heading = f"rank {len(ranks) + 1}"
        if any(rank):
            ranks[heading] = rank
    if not ranks:
        raise InputError(f"{table.name}: no lineage in {column!r} names a taxon. Leave out --taxonomy.")
    if _crossing(ranks, list(ranks)[:2]):
        raise InputError(f"{table.name}: the lineages in {column!r} do not nest. Each must start at its highest rank.")
    tell(f"{table.name}: the lineages in {column!r} have {len(ranks)} ranks.")
    return ranks


def _in_order(ranks: dict[str, Rank], named: list[str], source: str) -> list[str]:
    """Return the columns that are ranks, from the highest down. `named` has those with a rank's name, in order.

    All count if they nest as they stand. Otherwise only the named ones do, or without any, all from last to first.
    """
    columns = list(ranks)
    if len(columns) <= _MOST_RANKS:
        if [column for column in columns if column in named] == named and not _crossing(ranks, columns):
            return columns
        if not named and not _crossing(ranks, columns[::-1]):
            return columns[::-1]
    elif not named:
        raise InputError(f"{source}: {len(ranks):,} columns are more than the limit of {_MOST_RANKS} ranks.")
    if pair := _crossing(ranks, named or list(ranks)):
        raise InputError(
            f"{source}: the taxa of {pair[1]!r} do not lie within those of {pair[0]!r}. Correct them, or if a column "
            "is no rank, remove it or give the others names such as order, family and genus."
        )
    return named


def _crossing(ranks: dict[str, Rank], columns: list[str]) -> tuple[str, str] | None:
    """Return the first two of these columns in which the later does not nest in the earlier, or None.

    A name may serve in two places, as that of a genus can. But a column in which many do is no lower rank, unless it
    holds the epithets of species.
    """
    for earlier, later in itertools.combinations(columns, 2):
        if _rank_name(later) == "species" and _rank_name(earlier):
            continue
        pairs = {pair for pair in zip(ranks[earlier], ranks[later], strict=True) if None not in pair}
        higher = len({high for high, _ in pairs})
        lower = len({low for _, low in pairs})
        if higher == len(pairs) > lower or len(pairs) > 1.5 * lower:
            return earlier, later
    return None


def refuse_distances(table: Table) -> None:
    """Refuse a table whose columns are named after its rows. R writes a space in a column's name as a dot."""
    columns = {spaced(column).replace(".", " ") for column in table.columns}
    shared = columns.intersection(spaced(name).replace(".", " ") for name in table.labels)
    if len(shared) > 1 and 2 * len(shared) > len(table):
        raise InputError(
            f"{table.name} is a matrix of distances or correlations between species, which is not read. Pass the tree "
            "behind it as --tree. From distances d, R makes one by ape::write.tree(ape::as.phylo(hclust(as.dist(d), "
            "'average')), 'tree.nwk')."
        )
