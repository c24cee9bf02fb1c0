"""Which columns of the occurrences hold what. Options decide, then headings, then labels; real doubt is a question."""

import dataclasses
import fnmatch
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import numpy as np

from gjamclust.data.reading.codes import ANSWERS, Codes
from gjamclust.data.reading.grouping import column_names
from gjamclust.data.reading.standards import NO_STANDARD, standard_of
from gjamclust.errors import InputError
from gjamclust.settings.data import DataSettings
from gjamclust.tables.cells import MISSING, NotANumber, Notation, label
from gjamclust.tables.labels import (
    find,
    find_key,
    heading_like,
    key_columns,
    listed,
    mothur_columns,
    names_labels,
    names_remarks,
    names_sites,
    names_species,
    names_survey,
    names_values,
    shown,
    site_headings,
    species_heading,
    suggestion,
)
from gjamclust.tables.reader import Clues, Reader, label_column
from gjamclust.tables.table import Table

_STEMS = {"occurrences": "V", "sites": "X"}
"""The columns of a file without a header are V1, V2 and so on, or X1, X2."""
_OF_SPECIES = ("layer", "stratum", "code")
_FEATURE = re.compile(r"(?i:asv|esv|z?otu)[ _.-]?\d+|[ACGTN]{30,}|[0-9a-f]{32}")
_OF_FEATURES = re.compile(r"#?(otu|asv)([ _.-]?id)?|num(otu|asv)s", re.IGNORECASE)
_MAYBE_SPECIES = re.compile(r"[A-Z][a-z]+[ _.][a-z]{3,}\b.*|(?i:sp|species|taxon|seq)[ _.-]?\d+")
_PLACE = re.compile("locality|location|longitude|latitude|camera", re.IGNORECASE)
_WHICH_LAYOUT = "Pass --layout wide if the rows are sites, or --layout transposed if they are species."


@dataclass(frozen=True)
class Known:
    """What the other inputs say."""

    sites: Collection[str] = frozenset()
    """The labels of the sites table."""
    site_columns: Collection[str] = ()
    named: Collection[str] = ()
    """The columns that the formula or an option names."""
    covariates: Collection[str] = ()
    """Those of them that the formula names."""
    per_site: Collection[str] = ()
    """Those of them that need one value for each site: all but the ones that only --where names."""
    species: Collection[str] = frozenset()
    """Those of the run for which the table is read. The fit has answered all questions, so none is asked again."""
    fitted: DataSettings = DataSettings()
    """That run's options, which hold if the table has the columns that they name."""
    others: Collection[str] = ()
    """The columns that the run left out."""


@dataclass(frozen=True)
class Layout:
    """Which columns of the occurrences hold the sites, the species and the values."""

    kind: str
    """One of `LAYOUTS`, or "either" until all labels have been seen."""
    key: str | None
    """The column that labels the rows, if any does: with species if the table is transposed, else with sites."""
    species: str | None = None
    """Of long records, as is the next."""
    value: str | None = None
    others: Sequence[str] = ()
    """The columns of a wide or transposed table that hold no values."""


def open_table(source: Any, role: str, settings: DataSettings, known: Known) -> Reader:
    """Open the occurrences or the sites, as `role` says, and ask about occurrences that seem to have no header."""
    if settings.headerless in (role, "both"):
        return Reader(source, role, _STEMS[role])
    reader = Reader(source, role)
    if settings.headerless is None and reader.from_file and _header_is_a_row(reader.head):
        if known.fitted.headerless in (role, "both"):
            return Reader(source, role, _STEMS[role])
        if role == "occurrences" and not known.species:
            raise InputError(
                f"{reader.head.name}: there seems to be no header, since the first row is like the others: "
                f"{listed(reader.header, 4)}. Pass --headerless occurrences, which names the columns V1, V2 and so on, "
                "and for records name these in --record-columns. If that row is the header, pass --headerless none."
            )
    return reader


def _header_is_a_row(head: Table) -> bool:
    """Return whether the header looks like a row of data.

    It does if it has only numbers, which do not count upwards. Else some heading must be like a cell below it, and none
    be a usual one or a word above numbers.
    """
    if not head.heading or any(names_labels(name) or names_values(name) for name in head.header):
        return False
    if head.header == tuple(map(str, range(len(head.header)))):  # As pandas numbers the columns.
        return False
    numbers = np.array([head.notation.number_or_nan(name) for name in head.header])
    if np.isfinite(numbers).all() and ((numbers % 1 > 0).any() or (np.diff(numbers) <= 0).any()):
        return True
    alike = head.heading in head.labels
    for heading, cells in zip(head.header, [head.labels, *head.cells.T[:100]], strict=False):
        if _is_text(np.array(cells, object), head.notation):
            alike |= re.sub(r"\d+", "0", heading) in {re.sub(r"\d+", "0", label(cell)) for cell in cells}
        elif _is_text(np.array([heading], object), head.notation):
            return False
    return alike


def layout_of(reader: Reader, settings: DataSettings, known: Known) -> Layout:
    """Return the layout of the occurrences, or raise a question that names the option which would settle it."""
    if not reader.head.columns:
        raise InputError(f"{reader.head.name}: there is only one column. The site label comes first, then the species.")
    if known.species:
        settings = _as_fitted(reader, settings, known)
    if settings.record_columns:
        return _named_records(reader, settings.record_columns)
    head = reader.head.keyed_by(_key(reader.head, settings, known))
    filled = head
    if head.heading == "V1":  # Without a header, a separator at the end of each line makes an empty column.
        filled = head.select([j for j, cells in enumerate(head.cells.T) if any(map(label, cells))] or [0])
    kind = settings.layout or ("wide" if settings.species_columns else _kind(filled, known))
    if kind == "long":
        return _records(filled, settings, known)
    if kind == "transposed":
        return _transposed(head, settings, known)
    key = None if settings.label_column == "none" else head.heading
    return Layout(kind, key, others=_beside_species(head, settings, known))


def _as_fitted(reader: Reader, settings: DataSettings, known: Known) -> DataSettings:
    """Return the settings with the run's own choice of columns, where the table has them and no option overrules it."""
    fitted, header = known.fitted, reader.header
    if settings.record_columns or settings.species_columns or settings.label_column:
        return settings
    records = column_names(fitted.record_columns or "", header)
    if records and settings.layout in (None, "long") and all(find_key(name, header) for name in records):
        return dataclasses.replace(settings, record_columns=fitted.record_columns)
    if records and len(key_columns(records[0], header)) > 1:
        return dataclasses.replace(settings, label_column=records[0])
    if fitted.label_column == "none" and header[0] not in (*known.species, *known.others):
        return settings
    return dataclasses.replace(settings, label_column=fitted.label_column)


def _key(head: Table, settings: DataSettings, known: Known) -> str | None:
    """Return the column that labels the rows, or None if they have no labels."""
    words = []
    if not settings.species_columns and _is_text(head.cells[:, 0], head.notation):
        words = [head.columns[0]]
    return label_column(head, Clues(settings.label_column, known.named, words=words, may_start_with_values=True))


def _is_text(cells: np.ndarray, notation: Notation) -> bool:
    """Return whether these cells hold a word, and no value."""
    notation = dataclasses.replace(notation, codes=Codes(percent=True))
    words = False
    for text in filterfalse(MISSING.__contains__, map(label, cells)):
        try:
            notation.number(text)
            return False
        except NotANumber:
            words = words or bool(re.search(r"[^\W\d]\w", text))
    return words


def _answer_columns(head: Table) -> set[str]:
    """Return the columns of nothing but yes and no."""
    if head.cells.dtype != object:
        return set()
    return {name for name, cells in zip(head.columns, head.cells.T, strict=True) if _is_answers(cells)}


def _is_answers(cells: np.ndarray) -> bool:
    """Return whether all of these cells that are not missing are yes or no."""
    texts = filterfalse(MISSING.__contains__, map(label, cells))
    return next(texts, "").casefold() in ANSWERS and all(text.casefold() in ANSWERS for text in texts)


def _text_columns(head: Table) -> set[str]:
    """Return the columns of words. Those of yes and no count too, beside values that are written otherwise."""
    if head.cells.dtype != object:
        return set()
    columns = list(zip(head.columns, head.cells.T, strict=True))
    texts = {name for name, cells in columns if _is_text(cells, head.notation)}
    if answers := _answer_columns(head):
        notation = dataclasses.replace(head.notation, codes=Codes(percent=True))
        others = (cell for name, cells in columns if name not in texts and name not in answers for cell in cells)
        if any(abs(notation.number_or_nan(cell)) > 0 for cell in others if label(cell).casefold() not in ANSWERS):
            return texts | answers
    return texts


def _most(names: Sequence[str], kind: Collection[str] | re.Pattern[str]) -> bool:
    """Return whether over half of the names are in this collection, or fit this pattern."""
    found = map(kind.fullmatch, names) if isinstance(kind, re.Pattern) else (name in kind for name in names)
    return 2 * sum(map(bool, found)) > len(names)


def names_reads(layout: Layout, species: Sequence[str]) -> bool:
    """Return whether the species, or the headings beside them, are named as mothur, DADA2 or QIIME name theirs."""
    headings = filter(None, [layout.key, layout.species, *layout.others])
    return _most(species, _FEATURE) or any(map(_OF_FEATURES.fullmatch, headings))


def _kind(head: Table, known: Known) -> str:
    """Return the kind of layout: by the labels' heading, by where the sites' labels stand, or by their look."""
    if not head.labelled:
        return "wide"
    if len(of_key := key_columns(head.heading, head.columns)) > 1:
        head = head.without(of_key)
        if head.columns and _holds_records(head):
            return "long"
        return "transposed" if any(map(names_species, of_key)) else "wide"
    by_site = names_sites(head.heading) and head.heading.casefold() != "id"
    texts = _text_columns(head)
    sites_across = not by_site and _most([name for name in head.columns if name not in texts], known.sites)
    sites_down = _most(head.labels, known.sites)
    features_down = not (by_site or sites_down or known.species) and _most(head.labels, _FEATURE)
    if names_species(head.heading) or features_down:
        if any(map(names_sites, head.columns)) and not sites_across:
            return "long"
        return "wide" if sites_down and not sites_across else "transposed"
    if sites_across:
        return "either" if any(name in known.sites for name in head.labels) and not texts else "transposed"
    if _holds_records(head):
        return "long"
    if by_site or sites_down:
        return "wide"
    if known.species:
        across = any(name in known.species for name in head.columns)
        return "transposed" if not across and any(name in known.species for name in head.labels) else "wide"
    if _most(head.labels, _MAYBE_SPECIES) and not (
        _most(head.columns, _MAYBE_SPECIES) or _most(head.columns, _FEATURE)
    ):
        raise InputError(f"{head.name}: the rows {listed(head.labels, 3)} look like species. {_WHICH_LAYOUT}")
    return "wide"


def _holds_records(head: Table) -> bool:
    """Return whether a table with sites in its first column has a column of species, and not one for each."""
    narrow = len(head.columns) <= 2
    repeats = len(set(head.labels)) < len(head)
    if species := species_heading(head.columns):
        return narrow or repeats or head.number_share(species) < 1 or any(map(names_sites, head.columns))
    return (
        narrow
        and repeats
        and (
            bool(_text_columns(head))
            or head.number_share(head.columns[0]) < 1
            or any(map(names_values, head.columns[1:]))
        )
    )


def orientation(name: str, rows: Collection[str], columns: Collection[str], sites: Collection[str]) -> str:
    """Return "wide" or "transposed" for a table with labels of sites on both sides, as when both are numbered."""
    rows, columns, sites = set(rows), set(columns), set(sites)
    if (rows <= sites and not columns <= sites) or rows == sites != columns:
        return "wide"
    if columns == sites and not rows <= sites:
        return "transposed"
    raise InputError(f"{name}: both the row labels and the column names are labels of sites. {_WHICH_LAYOUT}")


def _transposed(head: Table, settings: DataSettings, known: Known) -> Layout:
    """Return the layout of a table with a row for each species."""
    if settings.label_column == "none":
        return Layout("transposed", None)
    later = species_heading(head.columns)
    chosen = find(settings.label_column or "", [head.heading]) or names_species(head.heading)
    if later and head.heading and not chosen and not _most(head.labels, _FEATURE):
        head = head.keyed_by(later)
    texts = _text_columns(head)
    others = [name for name in head.columns if name in texts or name.casefold() in _OF_SPECIES or names_species(name)]
    return Layout("transposed", head.heading, others=[name for name in others if name not in known.sites])


def _beside_species(head: Table, settings: DataSettings, known: Known) -> list[str]:
    """Return the columns of a wide table that are no species."""
    of_key = key_columns(head.heading, head.columns)
    if settings.species_columns:
        species = _chosen_species(head, settings.species_columns, {*known.named, *of_key})
        return [name for name in head.columns if name not in species]
    aside = {*of_key, *mothur_columns(head.header), *filter(names_remarks, head.columns)}.difference(known.species)
    if known.species:
        aside.update(known.others)
    else:
        aside.update(name for name in known.named if name not in known.covariates)
        _ask_where_species_begin(head.without(aside), known)
    return [name for name in head.columns if name in aside]


def _ask_where_species_begin(head: Table, known: Known) -> None:
    """Refuse a wide table in which some columns are no species, since only the user can say which others are none."""
    texts = _text_columns(head)
    if len(texts) == len(head.columns):
        return
    of_sites = {name.casefold() for name in known.site_columns if not name.isdecimal()}
    shared = {name for name in head.columns if name.casefold() in of_sites}
    strangers = [name for name in head.columns if name in texts or names_sites(name) or names_survey(name)]
    if len(shared) < len(head.columns):
        strangers += [name for name in head.columns if name in shared and name not in strangers]
    strangers = [name for name in strangers if name not in known.covariates]
    if strangers:
        finding = f"there are columns that seem to be no species: {listed(strangers)}"
    elif covariates := [name for name in head.columns if name in known.covariates]:
        finding = f"it has the formula's {listed(covariates)}, and so may have other covariates"
    elif shared:
        finding = "the sites table has the same columns"
    else:
        return
    if answers := sorted(_answer_columns(head).intersection(strangers)):
        finding += f". Include any of {listed(answers)} whose yes and no are presences and absences"
    question = (
        f"{head.name}: {finding}. Say which are species, as in --species-columns FIRST:LAST for all from the one to "
        f"the other. The columns are {listed(head.columns, 20)}, and the last is {shown(head.columns[-1])}."
    )
    if any(map(names_labels, strangers)):
        question += head.advice
    if texts:
        question += " For records, pass --record-columns; for a row for each species, --layout transposed."
    raise InputError(question)


def _chosen_species(head: Table, spec: str, named: Collection[str]) -> set[str]:
    """Return the columns of --species-columns: names, ranges and patterns, but for the columns that are `named`."""
    columns = set(head.columns)
    chosen: set[str] = set()
    for part in column_names(spec, columns):
        ends = column_names(part, columns, ":")
        if part in columns or (len(ends) != 2 and not re.search(r"[*?]", part)):
            name = part if part in columns else head.columns[head.position(part)]
            if name in named:
                raise InputError(
                    f"{head.name}: {shown(name)} is in --species-columns, but the formula or another option names it "
                    "too. If these are two columns, rename one."
                )
            chosen.add(name)
        elif len(ends) == 2:
            first, last = sorted(map(head.position, ends))
            chosen.update(head.columns[first : last + 1])
        elif matches := _matching(part, head.columns):
            chosen.update(matches)
        else:
            raise InputError(f"{head.name}: no column matches {part!r}. The columns are: {listed(head.columns, 30)}.")
    if not (species := chosen.difference(named)):
        raise InputError(f"{head.name}: --species-columns leaves no species, as other options name those columns.")
    return species


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    """Return the names that fit a pattern with * or ?. Case counts, unless nothing would match."""
    expression = fnmatch.translate(pattern.replace("[", "[[]"))
    exact, loose = (list(filter(re.compile(expression, flag).match, names)) for flag in (re.NOFLAG, re.IGNORECASE))
    return exact or loose


def _named_records(reader: Reader, spec: str) -> Layout:
    """Return the layout of records whose columns --record-columns names."""
    header = reader.header
    names = column_names(spec, header)
    if absent := [name for name in names if not find_key(name, header)]:
        raise InputError(
            f"{reader.head.name}: --record-columns names {listed(absent)}, but there is no such column."
            f"{suggestion(absent, header)} The columns are: {listed(header, 30)}."
        )
    site, *others = names
    used = [*key_columns(site, header), *others]
    if len(names) not in (2, 3) or len(set(used)) < len(used) or not set(others) <= set(header):
        raise InputError(f"--record-columns takes two or three columns, SITE,SPECIES[,VALUE], not {spec!r}.")
    species, *value = others
    return Layout("long", find_key(site, header), species, next(iter(value), None))


def _species_of_records(head: Table, known: Known) -> str:
    """Return the column of species: one that is named so, else the only later one of words, else the second.

    GBIF's `species` is preferred to its `scientificName`, which has authors and lower ranks.
    """
    if {"scientificName", "species"} <= set(head.columns) and any(" " in name for name in head.texts("species")):
        fitted_by_full_name = set(head.texts("scientificName")).difference(head.texts("species")) & set(known.species)
        return "scientificName" if fitted_by_full_name else "species"
    if named := species_heading(head.header):
        return named
    texts = _text_columns(head)
    return texts.pop() if len(texts) == 1 else head.columns[0]


def _records(head: Table, settings: DataSettings, known: Known) -> Layout:
    """Return the layout of records, by their headings. Three columns may have any, if they are known to be records."""
    of_key = key_columns(head.heading, head.columns)
    header = [name for name in head.header if name not in of_key or name == head.heading]
    trusted = settings.layout == "long" or bool(known.species)
    if len(header) < 2 or settings.label_column == "none":
        raise InputError(f"{head.name}: records need sites and species. Name them in --record-columns SITE,SPECIES.")
    species = _species_of_records(head.without(of_key), known)
    rest = [name for name in header if name != species]
    if head.heading == "V1" and settings.headerless in ("occurrences", "both") and not settings.label_column:
        raise InputError(
            f"{head.name}: without a header, nothing shows which column of the records has the sites. Name the site, "
            f"the species and any value, as in --record-columns {','.join([rest[0], species, *rest[1:2]])} if "
            f"{shown(head.labels[0])} is a site."
        )
    other_layouts = ""
    if len(header) > 3 and standard_of(header) is NO_STANDARD:
        other_layouts = " If there is a row for each site, pass --layout wide; for each species, --layout transposed."
    if head.heading in rest and find_key(settings.label_column or "", [head.heading, *of_key]):
        sites = [head.heading]
    else:
        sites = _sites_of_records(head, rest, trusted, known)
    if len(sites) != 1:
        filled = [name for name in rest if any(head.keyed_by(name).labels)]
        places = sites or list(filter(_PLACE.search, filled)) or filled
        raise InputError(
            f"{head.name}: the sites of the records could be in any of {listed(places)}. Name the columns, as in "
            f"--record-columns {shlex.quote(f'SITE,{species}[,VALUE]')}, where SITE may join several, as in plot:year."
            f"{other_layouts}"
        )
    rest.remove(sites[0])
    values = list(filter(names_values, rest)) or list(filter(None, [heading_like("occurrenceStatus", rest)]))
    if not values:
        rest = [name for name in rest if name not in known.named]
    if (trusted and len(rest) == 1) or rest == ["0"]:  # What pandas calls a stacked table's values.
        values = rest
    if rest and len(values) != 1:
        pair = f"{sites[0]},{species}"
        raise InputError(
            f"{head.name}: do the values of the records stand in one of {listed(values or rest)}? If so, name the "
            f"column in --record-columns {shlex.quote(pair + ',VALUE')}. If each record is a presence, pass "
            f"--record-columns {shlex.quote(pair)}.{other_layouts}"
        )
    return Layout("long", sites[0], species, next(iter(values), None))


def _sites_of_records(head: Table, names: Sequence[str], trusted: bool, known: Known) -> list[str]:
    """Return those of these columns that may hold the sites of records. One that is empty so far is none of them."""
    if not names:
        return []
    if named := site_headings(names):
        return [name for name in named if any(head.keyed_by(name).labels)]
    if trusted or len(names) <= 2 or _most(head.keyed_by(names[0]).labels, known.sites):
        return [names[0]]
    return []
