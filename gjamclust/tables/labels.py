"""Join by label, and say what went wrong when labels do not match.

What a column's name says of its contents. Case, spaces, dots, hyphens and underscores make no difference.
"""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from gjamclust.wording import first_few

_MOST_COMPARED = 20_000
_LONGEST_SHOWN = 48


def abridged(name: str) -> str:
    """A name, without its middle if it is as long as a DNA sequence."""
    return name if len(name) <= _LONGEST_SHOWN else f"{name[:24]}...{name[-12:]}"


def shown(name: str) -> str:
    return repr(abridged(str(name)))


def listed(names: Iterable[str], limit: int = 8) -> str:
    return first_few(list(names), limit, shown)


def _loosely(name: str) -> str:
    """What is left of a label after R's make.names or a spreadsheet has been at it."""
    return re.sub(r"^x(?=\d)|\.0$|[\W_]", "", name.casefold()).lstrip("0")


def near_matches(names: Sequence[str], candidates: Iterable[str]) -> dict[str, str]:
    """For the first few names, the candidate that each probably stands for."""
    loose = {_loosely(candidate): candidate for candidate in sorted(candidates)}
    compared = list(loose)[:_MOST_COMPARED]
    matches = {}
    for name in names[:8]:
        key = _loosely(name)
        numbers = re.findall(r"\d+", key)  # Plot 17 is no misspelling of plot 18.
        alike = (other for other in compared if re.findall(r"\d+", other) == numbers)
        if close := [key] if key in loose else difflib.get_close_matches(key, list(alike), n=1, cutoff=0.75):
            matches[name] = loose[close[0]]
    return matches


def suggestion(names: Sequence[str], candidates: Iterable[str]) -> str:
    """A sentence on near-matches, with a space before it, or nothing."""
    pairs = [f"{shown(match)} for {shown(name)}" for name, match in near_matches(names, candidates).items()]
    return f" Near-matches there: {', '.join(pairs)}." if pairs else ""


def spelling_key(name: str) -> str:
    """Return what names share that differ only in case, spacing or a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def two_spellings(names: Iterable[str]) -> tuple[str, str] | None:
    """Return two names that differ only in case, spacing or a final full stop, or None if no two do."""
    first: dict[str, str] = {}
    for name in sorted(set(names)):
        if (other := first.setdefault(spelling_key(name), name)) != name:
            return other, name
    return None


def positions(wanted: Sequence[str], available: Sequence[str]) -> np.ndarray:
    """Where each wanted label is among the available, or -1."""
    index = {name: position for position, name in enumerate(available)}
    return np.fromiter((index.get(name, -1) for name in wanted), np.intp, len(wanted))


def unmatched(wanted: Sequence[str], available: Sequence[str]) -> str:
    """The wanted labels that are not available, with near-matches among those left over, to end a message."""
    have = set(available)
    lacking = [name for name in wanted if name not in have]
    return f"{listed(lacking)}.{suggestion(lacking, have.difference(wanted))}"


def natural_key(name: str) -> tuple[int, float, str, str]:
    """Numbers by value, then text by alphabet whatever its case."""
    if re.fullmatch(r"-?\d+(\.\d+)?", name):
        return 0, float(name), "", name
    return 1, 0.0, name.casefold(), name


_SITE = re.compile(r"(site|plot|sample|station|relev[eé]|quadrat|id)s?(id|name|code|label|no)?")
_VISITS = ("deploymentid", "eventid", "samplingeventidentifier", "submissionid")
"""The sampling unit of Camtrap DP, which has events too, of Darwin Core, and of eBird's two exports."""
_SPECIES = re.compile(r"(species|taxon|taxa|spp?|otu|asv|scientific)(id|name|code|label)?|featureid|esp[eè]ces?")
_VALUE = re.compile(
    r"(value|count|abundance|individual|read|stem)s?|n|number|cover|biomass|density|presence|present|occurrence"
    r"|individualcount|organismquantity|observationcount"
)
_SURVEY = re.compile(
    r"(sampling|survey)?(year|month|effort)|(decimal)?(latitude|longitude)|elevation|altitude|transect"
    r"|(camera|trap|cameratrap)(day|night)s|(species)?richness|total(count|abundance|cover|read|individual)s?"
)


def plain(heading: str) -> str:
    return re.sub(r"[ ._#-]", "", heading.casefold())


def names_sites(heading: str) -> bool:
    return bool(_SITE.fullmatch(plain(heading))) or plain(heading) in _VISITS


def names_species(heading: str) -> bool:
    return bool(_SPECIES.fullmatch(plain(heading)))


def names_labels(heading: str) -> bool:
    return names_sites(heading) or names_species(heading)


def names_values(heading: str) -> bool:
    return bool(_VALUE.fullmatch(plain(heading)))


def names_status(heading: str) -> bool:
    return plain(heading) == "occurrencestatus"


def names_survey(heading: str) -> bool:
    """Whether it says when, where or how long a site was surveyed, or sums its species. A unit may follow."""
    return bool(_SURVEY.fullmatch(plain(heading.partition("(")[0])))


def names_remarks(heading: str) -> bool:
    return bool(re.fullmatch("(remark|note|comment)s?", plain(heading)))


def site_headings(header: Sequence[str]) -> list[str]:
    """The columns that may name the sites: the first if it says so, else a standard's, else all that say so.

    A bare `id` is left out, for it may as well number records or species.
    """
    named = [heading for heading in header if names_sites(heading) and plain(heading) != "id"]
    standard = [heading for visit in _VISITS for heading in named if plain(heading) == visit]
    if header[0] in named and header[0] not in standard:
        return [header[0]]
    return standard[:1] or named


def species_heading(header: Sequence[str]) -> str | None:
    """The first column named like species. Darwin Core's `taxonID` yields to its `scientificName`."""
    return min(filter(names_species, header), key=lambda heading: heading == "taxonID", default=None)


def find(name: str, header: Collection[str]) -> str | None:
    """The column of this name, or else the only one that differs from it in case alone."""
    if name in header:
        return name
    alike = {heading for heading in header if heading.casefold() == name.casefold()}
    return alike.pop() if len(alike) == 1 else None
