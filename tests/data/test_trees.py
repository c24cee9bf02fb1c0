"""Trees and taxonomies, as people have them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gjamclust.data.phylogeny import check_phylogeny, read_phylogeny
from gjamclust.errors import InputError
from gjamclust.simulation.community import yule_tree
from gjamclust.tables.cells import label
from tests.models.pooled_prior import shared_lengths

SPECIES = ["Poa a", "Poa_b", "it's", "Carex"]
SHARED = np.array([[4, 3, 1, 0], [3, 4, 1, 0], [1, 1, 4, 0], [0, 0, 0, 4]]) / 4
NEWICK = "(((Poa_a:1,'Poa b':1):2,'it''s':3):1,Carex:4);"
NEXUS = """#NEXUS
[Written by a program]
begin trees;
  translate 1 Poa_a, 2 'Poa b', 3 'it''s', 4 Carex;
  tree one = [&R] (((1:1,2:1):2,3:3):1,4:4);
  tree two = [&R] (((1:1,4:1):2,3:3):1,2:4);
end;
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "tree.txt").write_text(text, encoding)
    return read_phylogeny(tmp_path / "tree.txt", None)


def covariance(phylogeny, species=SPECIES, new=()):
    tips = len(species) + len(new)
    return shared_lengths(phylogeny.pruned(species, new))[:tips, :tips]


@pytest.mark.parametrize(
    "text",
    [
        NEWICK,
        NEXUS,
        NEXUS.replace("begin trees;", "[a [nested; (comment)] ;]\n" * 1200 + "BEGIN TREES;"),
        "#nexus\nbegin taxa; taxlabels Poa_a Poa_b 'it''s' Carex; end; begin trees; tree * t=(((1:1,2:1):2,3:3):1,4:4)",
        NEWICK.replace("Carex:4", "(Carex:4,x:4):-5e-9"),
        "birds" + NEWICK,
        "4 1\n" + NEWICK,
        "#NEXUS\nBEGIN TREES;\n UTREE 1 = " + NEWICK.replace("):", ") [&95%={0.1, 0.3}]: ") + "\nEND;",
        NEWICK.rstrip(";"),
        "\ufeff" + NEWICK.replace(",", ",\r\n  ") + "\r\n",
        NEWICK + "\n((Carex:1,Poa_a:1):1,Poa_b:2);",
        "[&R] (((Poa_a:1e1,Poa_b[&x=1]:10)0.98:20,'it''s':30)Poales:10,Carex:40):7;",
        "((((((Poa_a:0.5,x:1):0.5,Poa_b:1):2):0,'it''s':3,y:1):1,Carex:4):5,(z:1,carex:1):9);",
    ],
)
def test_every_way_to_write_a_tree_gives_the_same_shared_lengths(tmp_path, text):
    phylogeny = read(tmp_path, text)
    check_phylogeny(phylogeny, SPECIES, None)
    np.testing.assert_allclose(covariance(phylogeny), SHARED)
    assert len(phylogeny.pruned(SPECIES).parents) == 7


@given(st.integers(0, 10**6), st.integers(3, 40))
def test_pruning_keeps_the_shared_lengths_below_the_common_ancestor(seed, count):
    rng = np.random.default_rng(seed)
    tree = yule_tree([f"s{j}" for j in range(count)], rng)
    order = rng.permutation(count)
    kept = int(rng.integers(2, count + 1))
    whole = shared_lengths(tree)[np.ix_(order, order)]
    base = whole[:kept, :kept].min()
    inside = whole[0] >= base - 1e-12
    expected = np.where(np.outer(inside, inside), (whole - base) / (1 - base), np.eye(count))
    names = [tree.tips[tip] for tip in order]
    np.testing.assert_allclose(covariance(tree, names[:kept], names[kept:]), expected, atol=1e-9)


def test_absent_lengths_and_uneven_depths_are_told(tmp_path, caplog):
    phylogeny = read(tmp_path, "((a,b),c);")
    said = " ".join(check_phylogeny(phylogeny, list("abc"), None)) + caplog.text
    np.testing.assert_allclose(covariance(phylogeny, list("abc")) * 5 / 3, [[2, 1, 0], [1, 2, 0], [0, 0, 1]])
    assert all(words in said for words in ("no branch lengths", "not ultrametric", "only 3 species"))
    assert read(tmp_path, "((a:1,b):1,c:2);").lengths[1] == 0
    assert "no length for 1 of its 4" in caplog.text


def test_a_ladder_deeper_than_the_stack_is_read(tmp_path):
    ladder = "(" * 3000 + "s0:1" + "".join(f",s{j}:{j}):1" for j in range(1, 3001))
    depths = read(tmp_path, ladder).pruned([f"s{j}" for j in range(3001)]).depths
    np.testing.assert_allclose(depths[:3001], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("((Poa a:1,b:1):1,c:2);", "line 1, column 7: not a readable tree"),
        ("((a,b),c;", "not a readable tree"),
        ("species,genus\na,b", "--taxonomy"),
        ("", "tree"),
        ("#NEXUS\nbegin taxa; dimensions ntax=2; taxlabels a b; end;", "has no tree"),
        ("((a,b),a);", "tips are repeated: 'a'"),
        ("a,(b,c));", "not a readable tree"),
        (";", "has no tree"),
        ("\n", "has no tree"),
        ("#NEXUS\nbegin trees; translate 1 a, 2 b c, 3; tree t = ((1,2),3);", "TRANSLATE must list pairs"),
        (",a b,c\na b,0,2\nc,2,0", "is a matrix of distances.*ape::"),
        ("((a:1e308,b:1):1e308,c:2);", "the branch to 'a' has the length 1e.308"),
        ("((a_b,c),'a b');", "repeated: 'a b'"),
        ("((a:-1,b:1):1,c:2);", "the branch to 'a' has the length -1.*set it to 0"),
        ("((a:1,b:1):nan,c:2);", "an inner branch has the length nan"),
        ("(Poa_a:1,Poa_b:1,('it''s':1,Carex:1):0);", "no two of the fitted species share a branch"),
        (NEWICK.replace("Carex", "Carrex"), "lacks 1 of the 4 species: 'Carex'.*'Carrex' for 'Carex'.*--missing-tips"),
    ],
)
def test_a_faulty_tree_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        check_phylogeny(read(tmp_path, text), SPECIES, None)


def test_a_nexus_file_that_is_cut_off_anywhere_is_refused_or_has_its_whole_tree(tmp_path):
    text = NEXUS.replace("begin", "begin taxa; dimensions ntax=4; taxlabels Poa_a 'Poa b' 'it''s' Carex; end; begin")
    for length in range(text.index("4:4);")):
        with pytest.raises(InputError):
            read(tmp_path, text[:length])
    np.testing.assert_allclose(covariance(read(tmp_path, text[:-10])), SHARED)


@pytest.mark.parametrize("name", ["Isoe\u0308tes", "a=b", "sp{1}", 'cv."Alba"', "a\\b"])
def test_a_tip_matches_the_same_text_in_a_table(tmp_path, name):
    assert read(tmp_path, f"(({name}:1,b:1):1,c:2);").tips == [label(name), "b", "c"]


@pytest.mark.parametrize(
    ("text", "warned"),
    [
        ("[&U] ((a:1,b:1):1,c:2);", "looks unrooted"),
        ("(a:1,b:2,(c:1,d:3):1);", "looks unrooted"),
        ("[&R] (a:1,b:2,(c:1,d:3):1);", ""),
        ("(a:2,b:2,(c:1,d:1):1);", ""),
        (NEXUS, "starting tree"),
    ],
)
def test_a_doubtful_root_and_a_sample_of_trees_are_warned_of(tmp_path, caplog, text, warned):
    read(tmp_path, text)
    assert [warned in message for message in caplog.messages] == ([True] if warned else [])


def test_a_missing_tip_can_join_the_root(tmp_path):
    phylogeny = read(tmp_path, NEWICK)
    check_phylogeny(phylogeny, [*SPECIES, "stray"], "root")
    np.testing.assert_allclose(
        covariance(phylogeny, [*SPECIES, "stray"]), np.pad(SHARED, (0, 1)) + np.diag([0] * 4 + [1])
    )


TAXONOMY = pd.DataFrame(
    [
        ["O", "F", "G"],
        ["O", "F", "G"],
        ["O", "F", "H"],
        ["O", "E", "G"],
        ["O", None, "I"],
        ["O", None, "J"],
        ["P", "D", "K"],
    ],
    list("abcdefg"),
    ["order", "family", "genus"],
)


def test_a_taxonomy_is_its_own_newick(tmp_path):
    """The genus G is in two families, and e and f have no family."""
    newick = read(tmp_path, "((((a:1,b:1):1,c:2):1,d:3,e:3,f:3):1,g:4);")
    np.testing.assert_allclose(covariance(read_phylogeny(None, TAXONOMY), "abcdefg"), covariance(newick, "abcdefg"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TAXONOMY.assign(order=list("xyxyxyx"), family=list("EEFFFFE")), "'family' do not lie within those of 'order'"),
        (TAXONOMY.set_axis(list("xyz"), axis=1).assign(status=list("xyxyxyx")), "'status' do not lie within"),
        (pd.DataFrame({"lineage": ["G;F;O", "H;F;O", "I;F;O"]}), "must start at its highest rank"),
        (pd.DataFrame({"taxon_1": ["O;F", "O;E"], "taxon_2": ["O;F", "O;F"]}), "all look like lineages"),
        (pd.DataFrame({"lineage": ["A/B/C", "A/B/C", "A/B/D"]}), "no semicolons between ranks"),
        (pd.DataFrame({"lineage": ["k__;p__", "unknown;"]}), "no lineage in 'lineage' names a taxon"),
        (pd.DataFrame({"lineage": ["a;" * 60, "a;b"]}), "60 ranks. The limit is 50"),
        (TAXONOMY.replace("E", "f"), "two spellings"),
        (pd.DataFrame(1 - np.eye(3), ["a b", "c d", "e"], ["a.b", "c.d", "e"]), "is a matrix of distances.*--tree"),
        (TAXONOMY.assign(size=range(7))[["size"]], "no column holds"),
    ],
)
def test_columns_that_are_no_nested_ranks_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        read_phylogeny(None, table)


@pytest.mark.parametrize(
    "lineages",
    [
        [
            "d__A; p__B; g__C",
            "d__A; p__B; g__C",
            "d__A; p__B; g__D",
            "d__A",
            "d__A; p__; g__",
            "Unassigned",
            "Unassigned",
        ],
        ["d:A,p:B,g:C", "d:A(0.9),p:B,g:C", "d:A,p:B,g:D", "d:A", "d:A,p:", "", ""],
        ["A > B > C", "A > B > C", "A > B > D", "A", "A", "", ""],
        ["k__A;p__B;g__C", "k__A;g__C", "k__A;p__B;g__D", "k__A", "k__A;g__E", "", ""],
        ["A(100);B(99);C(80);", "A(100);B(97);C(95);", "A;B;D;", *["A(9);A_unclassified(9);"] * 2, *["unknown;"] * 2],
    ],
)
def test_a_lineage_in_one_cell_is_split_and_unnamed_ranks_join_nobody(tmp_path, lineages):
    table = pd.DataFrame({"Size": range(7), "Taxon": lineages, "Confidence": 0.9}, list("abcdefg"))
    newick = read(tmp_path, "((((a:1,b:1):1,c:2):1,d:3,e:3):1,f:4,g:4);")
    np.testing.assert_allclose(covariance(read_phylogeny(None, table), "abcdefg"), covariance(newick, "abcdefg"))


@pytest.mark.parametrize(
    ("table", "ranks"),
    [
        (TAXONOMY.assign(status=list("xxxxxxy")).iloc[:, [3, 0, 1, 2]], ["order", "family", "genus"]),
        (TAXONOMY.iloc[:, ::-1].assign(habit=list("xxxxxxy")), ["order", "family", "genus"]),
        (TAXONOMY.iloc[:, [1, 2, 0]].assign(habit=list("xyxyxyx"), mass=range(7)), ["order", "family", "genus"]),
        (TAXONOMY.assign(author=list("LMNNOPQ"), foods=["a;b", "b;c"] * 3 + ["a"]), ["order", "family", "genus"]),
        (TAXONOMY.set_axis(["clade", "Family", "genus_name"], axis=1), ["clade", "Family", "genus_name"]),
        (TAXONOMY.set_axis(list("xyz"), axis=1).iloc[:, ::-1].assign(common=list("tuvwxyz")), list("xyz")),
        (TAXONOMY.fillna("unclassified").assign(order=[1] * 6 + [2]), ["order", "family", "genus"]),
    ],
)
def test_ranks_are_found_in_any_order_and_among_other_columns(table, ranks):
    phylogeny = read_phylogeny(None, table)
    assert list(phylogeny.ranks) == ranks
    assert list(phylogeny.ranks.values())[1] == ["F", "F", "F", "E", "", "", "D"]
    np.testing.assert_allclose(covariance(phylogeny, "abcdefg"), covariance(read_phylogeny(None, TAXONOMY), "abcdefg"))


def test_lineages_without_a_header_keep_their_first_row(tmp_path):
    (tmp_path / "otus.tax").write_text("a\tA;B;C;\nb\tA;B;C;\nc\tA;D;E;\n")
    phylogeny = read_phylogeny(None, tmp_path / "otus.tax", list("abc"))
    assert phylogeny.tips == list("abc") and phylogeny.ranks["rank 2"] == list("BBD")
