"""Labels and headings: match them, show them in messages, and tell what a heading says of its column.

In what a heading says, case, spaces, dots, hyphens and underscores make no difference.
"""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from gjamclust.wording import first_few

_MOST_COMPARED = 20_000
_LONGEST_SHOWN = 48
_SITE = re.compile(r"(site|plot|sample|station|relev[eé]|quadrat|id)s?(id|name|code|label|no)?")
_VISITS = ("deploymentid", "eventid", "samplingeventidentifier", "submissionid")
"""The sampling unit of Camtrap DP, of Darwin Core, and of eBird's two exports."""
_OF_CAMERAS = re.compile(r"(camera|cameratrap|cam|deployment)(id|name|code|no)?|observationlevel|mediaid|eventstart")
_SPECIES = re.compile(r"(species|taxon|taxa|spp?|otu|asv|scientific)(id|name|code|label)?|featureid|esp[eè]ces?")
_VALUE = re.compile(
    r"(value|count|abundance|individual|read|stem|hit)s?|n|number|cover|biomass|density|presence|present|occurrence"
    r"|individualcount|organismquantity|observationcount"
)
_SURVEY = re.compile(
    r"(sampling|survey)?(year|month|effort)|(decimal)?(latitude|longitude)|elevation|altitude|transect"
    r"|(camera|trap|cameratrap)(day|night)s|(species)?richness|total(count|abundance|cover|read|individual)s?"
)


def abridged(name: str) -> str:
    """Return a name, without its middle if it is as long as a DNA sequence."""
    return name if len(name) <= _LONGEST_SHOWN else f"{name[:24]}...{name[-12:]}"


def shown(name: str) -> str:
    """Return a name in quotes, abridged for a message."""
    return repr(abridged(str(name)))


def listed(names: Iterable[str], limit: int = 8) -> str:
    """Return at most `limit` names in quotes, and how many more there are."""
    return first_few(list(names), limit, shown)


def _loosely(name: str) -> str:
    """Return what is left of a label after R's make.names or a spreadsheet has been at it."""
    return re.sub(r"^x(?=\d)|\.0$|[\W_]", "", name.casefold()).lstrip("0")


def near_matches(names: Sequence[str], candidates: Iterable[str]) -> dict[str, str]:
    """Return the candidate that each of the first few names probably stands for, where one is close."""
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
    """Return a sentence on the candidates that are close to these names, with a space before it, or else ""."""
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
    """Return where each wanted label is among the available, or -1."""
    index = {name: position for position, name in enumerate(available)}
    return np.fromiter((index.get(name, -1) for name in wanted), np.intp, len(wanted))


def unmatched(wanted: Sequence[str], available: Sequence[str]) -> str:
    """Return the wanted labels that are not available, with near-matches among those left over, to end a message."""
    have = set(available)
    lacking = [name for name in wanted if name not in have]
    return f"{listed(lacking)}.{suggestion(lacking, have.difference(wanted))}"


def natural_key(name: str) -> tuple[int, float, str, str]:
    """Return a key that sorts numbers by value, and then text by alphabet whatever its case."""
    if re.fullmatch(r"-?\d+(\.\d+)?", name):
        return 0, float(name), "", name
    return 1, 0.0, name.casefold(), name


def find(name: str, header: Collection[str]) -> str | None:
    """Return the column of this name, or else the only one that differs from it in case alone, or None."""
    if name in header:
        return name
    alike = {heading for heading in header if heading.casefold() == name.casefold()}
    return alike.pop() if len(alike) == 1 else None


def key_columns(key: str, header: Collection[str]) -> list[str]:
    """Return the columns that a key names: one, or several as in plot:year. If the header lacks any, return none."""
    if (whole := find(key, header)) is not None:
        return [whole]
    parts = [find(part, header) for part in key_parts(key)]
    return [part for part in parts if part] if all(parts) and len(set(parts)) == len(parts) else []


def key_parts(key: str) -> list[str]:
    """Split a key such as plot:year into the names of its columns."""
    return [part.strip().strip("`") for part in key.split(":")]


def find_key(key: str, header: Collection[str]) -> str | None:
    """Return a key of one column or several as the header spells it, or None if it lacks any of them."""
    columns = key_columns(key, header)
    return ":".join(columns) if columns else None


def _plain(heading: str) -> str:
    """Return a heading in lower case, without spaces and punctuation."""
    return re.sub(r"[ ._#-]", "", heading.casefold())


def heading_like(name: str, header: Iterable[str]) -> str | None:
    """Return the first heading that is this name but for case and punctuation, or None."""
    wanted = _plain(name)
    return next((heading for heading in header if wanted and _plain(heading) == wanted), None)


def names_sites(heading: str) -> bool:
    """Return whether a heading is like site, plot or sample."""
    return bool(_SITE.fullmatch(_plain(heading))) or _plain(heading) in _VISITS


def names_species(heading: str) -> bool:
    """Return whether a heading is like species, taxon or OTU."""
    return bool(_SPECIES.fullmatch(_plain(heading)))


def names_labels(heading: str) -> bool:
    """Return whether a heading is like that of sites, or of species."""
    return names_sites(heading) or names_species(heading)


def names_values(heading: str) -> bool:
    """Return whether a heading is like count, cover or abundance."""
    return bool(_VALUE.fullmatch(_plain(heading)))


def names_survey(heading: str) -> bool:
    """Return whether a heading says when, where or how long a site was surveyed, or sums its species."""
    without_unit = heading.partition("(")[0]
    return bool(_SURVEY.fullmatch(_plain(without_unit)))


def names_remarks(heading: str) -> bool:
    """Return whether a heading is like notes or comments."""
    return bool(re.fullmatch("(remark|note|comment)s?", _plain(heading)))


def site_headings(header: Sequence[str]) -> list[str]:
    """Return the columns that may name the sites: the first if it says so, else a standard's, else all that say so.

    A bare `id` may as well number records or species. The events of a camera are single passes of an animal.
    """
    named = [heading for heading in header if names_sites(heading) and _plain(heading) != "id"]
    cameras = [heading for heading in header if _OF_CAMERAS.fullmatch(_plain(heading))]
    if cameras and (events := heading_like("eventID", named)):
        named.remove(events)
    standard = [heading for visit in _VISITS for heading in named if _plain(heading) == visit]
    if header[0] in named and header[0] not in standard:
        return [header[0]]
    return standard[:1] or named


def species_heading(header: Sequence[str]) -> str | None:
    """Return the first column named like species, or None. Darwin Core's `taxonID` comes last."""
    return min(filter(names_species, header), key=lambda heading: heading == "taxonID", default=None)


def mothur_columns(header: Sequence[str]) -> list[str]:
    """Return the columns with which mothur starts a shared file, such as label, Group and numOtus, or none."""
    counts = [heading for heading in header[:4] if re.fullmatch(r"num[A-Z]\w*s", heading)]
    return ["label", "Group", counts[0]] if counts and "Group" in header[:3] else []
