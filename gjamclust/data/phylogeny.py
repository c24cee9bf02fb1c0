"""A tree of species: reading it from Newick, Nexus or a taxonomy, and pruning it to the fitted species."""

import contextlib
import dataclasses
import io
import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from gjamclust.data.reading.taxonomy import read_ranks, refuse_distances, with_first_row
from gjamclust.data.traits import lacking_species, spaced, species_positions, species_table
from gjamclust.decoding import read_text
from gjamclust.errors import InputError
from gjamclust.record import Record
from gjamclust.tables.cells import label
from gjamclust.tables.labels import listed
from gjamclust.tables.reader import Reader
from gjamclust.wording import warn

FEW_SPECIES = 30
"""With fewer, the phylogenetic signal is hardly estimable."""
_UNEVEN_DEPTHS = 0.05
"""The share of their mean depth by which the tips of an ultrametric tree may differ."""
_NEGLIGIBLE = 1e-3
"""The share of the longest branch by which another may fall below 0, and count as 0."""
_NEXUS_MARKS = '={}"\\'
_STAND_INS = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4"
"""Newick allows those marks in a name, but DendroPy does not. It gets these instead, which no text may hold."""
_TREE_ADVICE = (
    "It must be whole Newick or Nexus, with underscores for the spaces in names, or single quotes around them. "
    "A table of ranks goes to --taxonomy."
)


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
    ranks: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Of a whole taxonomy, from the highest down: each tip's taxon at that rank, or "" if it has none."""

    @classmethod
    def star(cls, species: Sequence[str]) -> Self:
        """Return the tree in which no two of these species are related."""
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
        """Return how many of these species are not among the tips."""
        return int((species_positions(species, self.tips) < 0).sum())

    def require(self, species: Sequence[str], remedy: str = "") -> None:
        """Refuse species that are not among the tips. `remedy` is one more clause of advice."""
        if lacking := self.lacking(species):
            raise InputError(
                f"{self.name} lacks {lacking:,} of the {len(species):,} species: {lacking_species(species, self.tips)} "
                f"Correct the names,{remedy} or pass --missing-tips root to take them as related to no other."
            )

    def pruned(self, species: Sequence[str], new: Sequence[str] = ()) -> Self:
        """Return the tree whose tips are `species` and then `new`, with no node that has only one child.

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
        return dataclasses.replace(self, tips=names, parents=parents, lengths=lengths, ranks={})

    def counts_below(self, tips: np.ndarray) -> np.ndarray:
        """Return how many of the tips at these positions each node leads to."""
        counts = np.bincount(tips, minlength=len(self.parents)).tolist()
        for node, parent in enumerate(self.parents[:-1].tolist()):
            counts[parent] += counts[node]
        return np.array(counts)

    def _nearest_above(self, marked: np.ndarray, root: int) -> np.ndarray:
        """Return the nearest marked ancestor of each node under `root`, and -1 for all other nodes."""
        parents = self.parents.tolist()
        above = [-1] * len(parents)
        for node in reversed(range(root)):
            parent = parents[node]
            if parent == root or above[parent] >= 0:
                above[node] = parent if marked[parent] else above[parent]
        return np.array(above)

    def to_record(self) -> Record:
        return {
            "tips": list(self.tips),
            "parents": self.parents,
            "lengths": self.lengths,
            "kind": self.kind,
            "ranks": self.ranks,
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**record, name=f"The run's {record['kind']}")


def read_phylogeny(tree: Any, taxonomy: Any, species: Sequence[str] = ()) -> Phylogeny | None:
    """Return the phylogeny of `tree` or else of `taxonomy`, or None. `species` finds the taxonomy's labels."""
    if tree is not None:
        return _read_tree(tree)
    return None if taxonomy is None else _read_taxonomy(taxonomy, species)


def check_phylogeny(phylogeny: Phylogeny, species: Sequence[str], missing_tips: str | None) -> list[str]:
    """Refuse a tree that cannot serve these species, and return notes on what is doubtful about one that can."""
    name = phylogeny.name
    notes = []
    if missing_tips is None:
        phylogeny.require(species)
    elif lacking := phylogeny.lacking(species):
        names = lacking_species(species, phylogeny.tips)
        notes.append(f"{name} lacks {lacking:,} species, which join its root: {names}")
    pruned = phylogeny.pruned(species)
    if not pruned.lengths[len(species) :].any():
        raise InputError(
            f"{name}: no two of the fitted species share a branch, so it says nothing about them. "
            f"Check its names and lengths, or leave out --{phylogeny.kind}."
        )
    depths = pruned.depths[: len(species)]
    if np.ptp(depths) > _UNEVEN_DEPTHS:
        notes.append(
            f"{name} is not ultrametric: its tips lie at {depths.min():.2f} to {depths.max():.2f} times their mean "
            "depth. It is used as it is, so deeper species may differ more."
        )
    if len(species) < FEW_SPECIES:
        notes.append(f"With only {len(species)} species, the phylogenetic signal will mean little.")
    return notes


def as_dendropy(phylogeny: Phylogeny) -> Any:
    """Return the phylogeny as a rooted `dendropy.Tree`."""
    import dendropy

    taxa = dendropy.TaxonNamespace(phylogeny.tips, is_case_sensitive=True)
    nodes = [dendropy.Node(edge_length=length) for length in phylogeny.lengths.tolist()]
    for node, taxon in zip(nodes, taxa, strict=False):
        node.taxon = taxon
    for node, parent in zip(nodes[:-1], phylogeny.parents, strict=False):
        nodes[parent].add_child(node)
    return dendropy.Tree(seed_node=nodes[-1], taxon_namespace=taxa, is_rooted=True)


def _read_tree(source: Any) -> Phylogeny:
    """Return the phylogeny of a Newick or Nexus file, or of a DendroPy tree."""
    import dendropy

    name = "the tree"
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        source = _first_tree(read_text(name), name)
    if not isinstance(source, dendropy.Tree):
        raise InputError("The tree must be the path of a Newick or Nexus file, or a DendroPy tree.")
    nodes = sorted(source.postorder_node_iter(), key=lambda node: node.is_internal())
    tips = [label((node.taxon or node).label) for node in nodes if node.is_leaf()]
    if len(tips) < 2:
        raise InputError(f"{name}: there is no tree of two species or more. Newick looks like ((A:1,B:1):1,C:2);")
    if repeated := [tip for tip, count in Counter(map(spaced, tips)).items() if tip and count > 1]:
        raise InputError(f"{name}: tips are repeated: {listed(repeated)}. Keep one tip for each species.")
    numbers = {id(node): number for number, node in enumerate(nodes)}
    parents = np.array([numbers[id(node.parent_node or node)] for node in nodes])
    lengths = _checked_lengths([node.edge.length for node in nodes[:-1]], tips, name)
    phylogeny = Phylogeny(tips, parents, np.r_[lengths, 0.0], name)
    depths = phylogeny.depths[: len(tips)]
    three_way = len(source.seed_node.child_nodes()) == 3 and np.ptp(depths) > _UNEVEN_DEPTHS * depths.mean()
    if source.is_rooted is False or (source.is_rooted is None and three_way):
        warn(
            f"{name} looks unrooted. It is rooted where the file starts, and the results depend on that. Root it on "
            "an outgroup or at its midpoint. If it is rooted as you mean, write [&R] before its first bracket."
        )
    return phylogeny


class _Statement(NamedTuple):
    """A part of a tree file that ends in a semicolon."""

    words: list[str]
    """Those before its first bracket."""
    rooted: bool | None
    """True if [&R] stands among them, False if [&U] does, and else None."""
    newick: str
    """The rest, from that bracket on, if there is one."""
    start: int
    """The position of that bracket in the file."""


def _statements(text: str) -> Iterator[_Statement]:
    """Yield the statements of a Newick or Nexus text that ends in a semicolon.

    DendroPy's own reader of Nexus never returns from some files that are cut off, so only its tokenizer is used.
    """
    from dendropy.dataio.nexusprocessing import NexusTokenizer

    stream = io.StringIO(text + " ")
    tokens = NexusTokenizer(stream, preserve_unquoted_underscores=True)
    tokens.captured_delimiters = set("(),;")
    words: list[str] = []
    start = rooted = None
    for token in tokens:
        position = stream.tell() - 1  # The tokenizer reads one character ahead.
        if token == ";" and not tokens.is_token_quoted:
            if words or start is not None:
                yield _Statement(words, rooted, "" if start is None else text[start:position], start or 0)
            words, start = [], None
            tokens.clear_captured_comments()
        elif start is None and token == "(" and not tokens.is_token_quoted:
            start = position - 1
            comments = {comment.strip().upper() for comment in tokens.captured_comments}
            rooted = "&R" in comments if comments & {"&R", "&U"} else None
        elif start is None:
            words.append(token)


def _trees_in(text: str, name: str) -> Iterator[tuple[_Statement, dict[str, str]]]:
    """Yield each statement that holds a tree, with the species for which the names of its tips stand."""
    nexus = text.lstrip()[:6].upper() == "#NEXUS"
    species: dict[str, str] = {}
    for statement in _statements(text):
        command, *words = [word for word in statement.words if word != ","] or [""]
        if not nexus:
            if not statement.newick or {",", ")"}.intersection(statement.words):  # Other words are its name.
                return
            yield statement, species
        elif command.upper() == "TAXLABELS":
            species = {str(number): word for number, word in enumerate(words, 1)} | {word: word for word in words}
        elif command.upper() == "TRANSLATE":
            if statement.newick or not _are_pairs(statement.words[1:]):
                raise InputError(f"{name}: not a readable tree (TRANSLATE must list pairs). {_TREE_ADVICE}")
            species = species | dict(zip(words[::2], words[1::2], strict=True))
        elif command.upper() in ("TREE", "UTREE") and statement.newick:
            yield statement, species


def _are_pairs(words: list[str]) -> bool:
    """Return whether the commas among these words part them into twos."""
    return all(comma or len(list(run)) == 2 for comma, run in itertools.groupby(words, lambda word: word == ","))


def _first_tree(text: str, name: str) -> Any:
    """Return the first tree in the text of the file `name`, as a `dendropy.Tree` whose tips have labels."""
    from dendropy.utility.error import DataParseError

    text = text.rstrip().removesuffix(";") + ";"
    try:
        with _deeper_recursion(text.count("(") + text.count("[")):  # DendroPy recurses at each bracket.
            found = list(itertools.islice(_trees_in(text, name), 2))
            if not found:
                _refuse_as_table(name)
            statement, species = found[0]
            blanked = re.sub(r"[^\n]", " ", text[: statement.start])  # Errors keep their line and column.
            tree = _parse_newick(blanked + statement.newick)
    except DataParseError as error:
        place = f"{name}, line {error.line_num}, column {error.col_num}"
        raise InputError(f"{place}: not a readable tree ({error.message[:200]}). {_TREE_ADVICE}") from None
    if len(found) > 1:
        warn(
            f"{name} has several trees, and only the first is used. In a sample from MrBayes or BEAST, that is the "
            "chain's starting tree: pass a summary tree instead."
        )
    tree.is_rooted = statement.rooted
    for tip in tree.leaf_node_iter():
        tip.label = species.get(tip.label, tip.label)
    return tree


def _parse_newick(text: str) -> Any:
    """Return the `dendropy.Tree` of one Newick statement. Its tips have labels, and no taxa."""
    import dendropy

    class Node(dendropy.Node):
        def add_child(self, node: Any) -> None:
            """Add a new child. DendroPy would first search the others, which is quadratic in a large polytomy."""
            node._parent_node = self
            self._child_nodes.append(node)

    class Tree(dendropy.Tree):
        node_factory = Node

    text = text.translate(str.maketrans(_NEXUS_MARKS, _STAND_INS))
    options = {"preserve_underscores": True, "suppress_leaf_node_taxa": True, "extract_comment_metadata": False}
    tree = next(iter(Tree.yield_from_files([io.StringIO(text)], "newick", **options)))
    restored = str.maketrans(_STAND_INS, _NEXUS_MARKS)
    for tip in tree.leaf_node_iter():
        tip.label = (tip.label or "").translate(restored)
    return tree


@contextlib.contextmanager
def _deeper_recursion(levels: int) -> Iterator[None]:
    """Raise Python's limit on recursion by so many levels, for the length of a `with` block."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + levels)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _refuse_as_table(name: str) -> NoReturn:
    """Refuse a file that holds no tree, and say so if it is a matrix of distances."""
    try:
        table = Reader(name, "tree").head
    except InputError:
        pass
    else:
        refuse_distances(table)
    raise InputError(f"{name}: not a readable tree (the file has no tree). {_TREE_ADVICE}")


def _checked_lengths(given: list[float | None], tips: Sequence[str], name: str) -> np.ndarray:
    """Return the length above each node, the tips first. An absent one is 0, unless all are absent: then all are 1."""
    lengths = np.array([length or 0.0 for length in given], float)
    usable = np.abs(lengths) < 1e100
    usable &= lengths >= -_NEGLIGIBLE * lengths[usable].max(initial=0.0)
    if not usable.all():
        node = int(usable.argmin())
        branch = f"the branch to {tips[node]!r}" if node < len(tips) else "an inner branch"
        raise InputError(
            f"{name}: {branch} has the length {lengths[node]:g}. Lengths must be from 0 to 1e100. If neighbour joining "
            "or a summary of trees made it negative, set it to 0: in R, pmax(tree$edge.length, 0)."
        )
    if not lengths.any():
        warn(f"{name} has no branch lengths, so all branches are taken as equally long.")
        return np.ones(len(lengths))
    if absent := given.count(None):
        warn(f"{name} has no length for {absent:,} of its {len(given):,} branches. They count as 0.")
    return np.maximum(lengths, 0.0)


def _read_taxonomy(source: Any, species: Sequence[str]) -> Phylogeny:
    """Return the tree in which each rank adds a branch of length 1, as does the species. A group is its whole path."""
    table = with_first_row(species_table(source, "taxonomy", species))
    ranks = read_ranks(table)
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
    taxa = {heading: [taxon or "" for taxon in rank] for heading, rank in ranks.items()}
    return Phylogeny(list(table.labels), np.array(parents), np.r_[lengths, 0.0], table.name, "taxonomy", taxa)
