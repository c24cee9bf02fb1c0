"""A tree of species as the run stores it, and the part of it that joins some of them.

Read a tree from Newick or Nexus, or make one from a taxonomy.
"""

import contextlib
import dataclasses
import io
import itertools
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from gjamclust.data.traits import lacking_species, spaced, species_positions, species_table
from gjamclust.decoding import read_text
from gjamclust.errors import InputError
from gjamclust.record import Record
from gjamclust.tables.labels import listed, names_remarks, two_spellings
from gjamclust.wording import tell


@dataclass(frozen=True, eq=False)
class Phylogeny:
    """The tips are the first nodes. Children come before their parents, so the root is last."""

    tips: Sequence[str]
    parents: np.ndarray
    lengths: np.ndarray
    """Of the branch above each node. The root's parent and length mean nothing."""
    name: str = "the tree"
    """Where it came from, for messages."""
    kind: str = "tree"
    """Or `taxonomy`."""

    @classmethod
    def star(cls, species: Sequence[str]) -> Self:
        """No two species are related."""
        return cls(species, np.full(len(species) + 1, len(species)), np.r_[np.ones(len(species)), 0.0])

    @property
    def depths(self) -> np.ndarray:
        """Each node's distance from the root."""
        parents = self.parents.tolist()
        lengths = self.lengths.tolist()
        depths = [0.0] * len(parents)
        for node in reversed(range(len(parents) - 1)):
            depths[node] = depths[parents[node]] + lengths[node]
        return np.array(depths)

    def lacking(self, species: Sequence[str]) -> int:
        return int((species_positions(species, self.tips) < 0).sum())

    def require(self, species: Sequence[str], remedy: str = "") -> None:
        """Refuse species that are not among the tips."""
        if lacking := self.lacking(species):
            raise InputError(
                f"{self.name} lacks {lacking:,} of the {len(species):,} species: {lacking_species(species, self.tips)} "
                f"Correct the names,{remedy} or pass --missing-tips root to take them as related to no other."
            )

    def pruned(self, species: Sequence[str], new: Sequence[str] = ()) -> Self:
        """The tree whose tips are `species` and then `new`, with no node that has only one child.

        Its root is the common ancestor of `species`, and their mean depth is 1. A tip that is absent from this tree,
        or lies outside that clade, joins the root by a branch of length 1.
        """
        names = [*species, *new]
        places = species_positions(names, self.tips)
        fitted = places[: len(species)]
        fitted = fitted[fitted >= 0]
        depths = self.depths
        root = int(np.argmax(self.counts_below(fitted) == len(fitted)))
        unit = depths[fitted].mean() - depths[root] if fitted.size else 0.0
        kept = self.counts_below(places[places >= 0]) > 0
        forks = np.bincount(self.parents[:-1][kept[:-1]], minlength=len(kept)) > 1
        forks[root] = True
        above = self._nearest_above(forks, root)
        inner = np.flatnonzero(forks & (above >= 0))
        numbers = np.zeros(len(kept), np.int64)
        numbers[np.r_[inner, root]] = len(names) + np.arange(len(inner) + 1)

        old = np.r_[places, inner]
        inside = np.flatnonzero((old >= 0) & (above[old] >= 0))
        parents = np.full(len(old) + 1, len(old))
        lengths = np.r_[np.ones(len(old)), 0.0]
        parents[inside] = numbers[above[old[inside]]]
        lengths[inside] = (depths[old[inside]] - depths[above[old[inside]]]) / (unit or 1.0)
        return dataclasses.replace(self, tips=names, parents=parents, lengths=lengths)

    def counts_below(self, tips: np.ndarray) -> np.ndarray:
        """How many of these tips each node leads to."""
        counts = np.bincount(tips, minlength=len(self.parents)).tolist()
        for node, parent in enumerate(self.parents[:-1].tolist()):
            counts[parent] += counts[node]
        return np.array(counts)

    def _nearest_above(self, marked: np.ndarray, root: int) -> np.ndarray:
        """For each node under `root`, its nearest marked ancestor. -1 for all other nodes."""
        parents = self.parents.tolist()
        above = [-1] * len(parents)
        for node in reversed(range(root)):
            parent = parents[node]
            if parent == root or above[parent] >= 0:
                above[node] = parent if marked[parent] else above[parent]
        return np.array(above)

    def to_record(self) -> Record:
        return {"tips": list(self.tips), "parents": self.parents, "lengths": self.lengths, "kind": self.kind}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**record, name=f"The run's {record['kind']}")


log = logging.getLogger(__name__)

FEW_SPECIES = 30
"""With fewer, the phylogenetic signal is hardly estimable."""
_UNEVEN_DEPTHS = 0.05
_ROUNDING = 1e-9
"""The share of the longest branch by which another may fall below 0."""


def read_phylogeny(tree: Any, taxonomy: Any, species: Sequence[str] = ()) -> Phylogeny | None:
    """From whichever of the two is given."""
    if tree is not None:
        return _read_tree(tree)
    return None if taxonomy is None else _read_taxonomy(taxonomy, species)


def check_phylogeny(phylogeny: Phylogeny, species: Sequence[str], missing_tips: str | None, told: bool = False) -> None:
    """Refuse a tree that cannot serve these species. Unless already `told`, say what is doubtful about one that can."""
    name = phylogeny.name
    if missing_tips is None:
        phylogeny.require(species)
    elif not told and (lacking := phylogeny.lacking(species)):
        tell(f"{name} lacks {lacking:,} species, which join its root: {lacking_species(species, phylogeny.tips)}")
    pruned = phylogeny.pruned(species)
    if not pruned.lengths[len(species) :].any():
        raise InputError(
            f"{name}: no two of the fitted species share a branch, so it says nothing about them. "
            f"Check its names and lengths, or leave out --{phylogeny.kind}."
        )
    if told:
        return
    depths = pruned.depths[: len(species)]
    if np.ptp(depths) > _UNEVEN_DEPTHS:
        tell(
            f"{name} is not ultrametric: its tips lie at {depths.min():.2f} to {depths.max():.2f} times their mean "
            "depth. It is used as it is, so deeper species may differ more."
        )
    if len(species) < FEW_SPECIES:
        log.warning(f"Warning: with only {len(species)} species, the phylogenetic signal will mean little.")


def as_dendropy(phylogeny: Phylogeny) -> Any:
    import dendropy

    taxa = dendropy.TaxonNamespace(phylogeny.tips, is_case_sensitive=True)
    nodes = [dendropy.Node(edge_length=length) for length in phylogeny.lengths.tolist()]
    for node, taxon in zip(nodes, taxa, strict=False):
        node.taxon = taxon
    for node, parent in zip(nodes[:-1], phylogeny.parents, strict=False):
        nodes[parent].add_child(node)
    return dendropy.Tree(seed_node=nodes[-1], taxon_namespace=taxa, is_rooted=True)


def _read_tree(source: Any) -> Phylogeny:
    import dendropy

    name = "the tree"
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        source = _first_tree(read_text(Path(name).expanduser()).strip(), name)
    if not isinstance(source, dendropy.Tree):
        raise InputError("The tree must be the path of a Newick or Nexus file, or a DendroPy tree.")
    nodes = sorted(source.postorder_node_iter(), key=lambda node: node.is_internal())
    tips = [node.taxon.label if node.taxon else node.label or "" for node in nodes if node.is_leaf()]
    if len(tips) < 2:
        raise InputError(f"{name}: there is no tree of two species or more. Newick looks like ((A:1,B:1):1,C:2);")
    if repeated := [tip for tip, count in Counter(map(spaced, tips)).items() if tip and count > 1]:
        raise InputError(f"{name}: tips are repeated: {listed(repeated)}. Keep one tip for each species.")
    numbers = {id(node): number for number, node in enumerate(nodes)}
    parents = np.array([numbers[id(node.parent_node or node)] for node in nodes])
    lengths = _checked_lengths([node.edge.length for node in nodes[:-1]], tips, name)
    return Phylogeny(tips, parents, np.r_[lengths, 0.0], name)


@contextlib.contextmanager
def _deeper_recursion(levels: int) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + levels)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _first_tree(text: str, name: str) -> Any:
    import dendropy
    from dendropy.dataio.newickreader import NewickReader
    from dendropy.utility.error import DataParseError

    schema = "nexus" if text[:6].upper() == "#NEXUS" else "newick"
    trees = dendropy.Tree.yield_from_files(
        [io.StringIO(text.removesuffix(";") + ";")],
        schema,
        taxon_namespace=dendropy.TaxonNamespace(is_case_sensitive=True),
        case_sensitive_taxon_labels=True,
        preserve_underscores=True,
    )
    try:
        with _deeper_recursion(text.count("(")):  # DendroPy recurses into each bracket.
            found = list(itertools.islice(trees, 2))
    except DataParseError as error:
        place = f"{name}, line {error.line_num}, column {error.col_num}"
        if isinstance(error, NewickReader.NewickReaderDuplicateTaxonError):
            raise InputError(f"{place}: this tip is repeated. Keep one tip for each species.") from None
        raise InputError(
            f"{place}: not a readable tree ({error.message[:200]}). It must be Newick or Nexus, with underscores "
            "for the spaces in names, or quotes around them. A table of ranks goes to --taxonomy."
        ) from None
    if not found:
        raise InputError(f"{name}: the file has no tree.")
    if len(found) > 1:
        tell(f"{name} has several trees. The first is used.")
    return found[0]


def _checked_lengths(given: list[float | None], tips: Sequence[str], name: str) -> np.ndarray:
    lengths = np.array([length or 0.0 for length in given], float)
    usable = np.isfinite(lengths) & (lengths >= -_ROUNDING * np.nanmax(lengths, initial=0.0))
    if not usable.all():
        node = int(usable.argmin())
        branch = f"the branch to {tips[node]!r}" if node < len(tips) else "an inner branch"
        raise InputError(f"{name}: {branch} has the length {lengths[node]:g}. Lengths must be 0 or more.")
    if not lengths.any():
        log.warning(f"Warning: {name} has no branch lengths, so all branches are taken as equally long.")
        return np.ones(len(lengths))
    if absent := given.count(None):
        log.warning(f"Warning: {name} has no length for {absent:,} of its {len(given):,} branches. They count as 0.")
    return np.maximum(lengths, 0.0)


def _read_taxonomy(source: Any, species: Sequence[str]) -> Phylogeny:
    """Each rank adds a branch of length 1, and so does the species. A group is known by its whole path."""
    table = species_table(source, "taxonomy", species)
    ranks = {
        column: [name or None for name in table.levels(column)] for column in table.columns if not names_remarks(column)
    }
    ranks = {column: names for column, names in ranks.items() if any(names)}
    _check_ranks(ranks, table.name)
    tell(f"{table.name}: the ranks are {listed(ranks, 20)}.")
    above: dict[tuple[str | None, ...], tuple[str | None, ...]] = {}
    lowest = []
    for path in zip(*ranks.values(), strict=True):
        group: tuple[str | None, ...] = ()
        for rank, name in enumerate(path, 1):
            if name is not None:
                above[path[:rank]] = group
                group = path[:rank]
        lowest.append(group)
    groups = sorted(above, key=len, reverse=True)
    numbers = {group: number for number, group in enumerate([*groups, ()], len(table))}
    parents = [numbers[group] for group in (*lowest, *map(above.__getitem__, groups), ())]
    lengths = [len(ranks) + 1 - len(group) for group in lowest] + [len(group) - len(above[group]) for group in groups]
    return Phylogeny(list(table.labels), np.array(parents), np.r_[lengths, 0.0], table.name, "taxonomy")


def _check_ranks(ranks: dict[str, list[str | None]], name: str) -> None:
    """A name may serve in two places, as that of a genus can. But a column in which many do is no lower rank."""
    advice = "Besides the species, give the ranks from the highest down, and no other columns."
    if not ranks:
        raise InputError(f"{name}: every rank is blank. {advice}")
    for rank, names in ranks.items():
        if pair := two_spellings(filter(None, names)):
            raise InputError(f"{name}: {listed(pair)} in {rank} look like two spellings of one name. Correct one.")
    for earlier, later in itertools.combinations(ranks, 2):
        pairs = {pair for pair in zip(ranks[earlier], ranks[later], strict=True) if None not in pair}
        higher = len({high for high, _ in pairs})
        lower = len({low for _, low in pairs})
        if higher == len(pairs) > lower or len(pairs) > 1.5 * lower:
            raise InputError(f"{name}: the groups of {later!r} do not lie within those of {earlier!r}. {advice}")
