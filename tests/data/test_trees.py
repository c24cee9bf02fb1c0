"""Trees and taxonomies, as people have them."""

import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gjamclust.data.phylogeny import check_phylogeny, read_phylogeny
from gjamclust.errors import InputError
from gjamclust.simulation.community import yule_tree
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
    caplog.set_level(logging.INFO, "gjamclust")
    phylogeny = read(tmp_path, "((a,b),c);")
    check_phylogeny(phylogeny, list("abc"), None)
    np.testing.assert_allclose(covariance(phylogeny, list("abc")) * 5 / 3, [[2, 1, 0], [1, 2, 0], [0, 0, 1]])
    assert all(words in caplog.text for words in ("no branch lengths", "not ultrametric", "only 3 species"))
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
        ("((a,b),a);", "this tip is repeated"),
        ("((a_b,c),'a b');", "repeated: 'a b'"),
        ("((a:-1,b:1):1,c:2);", "the branch to 'a' has the length -1"),
        ("((a:1,b:1):nan,c:2);", "an inner branch has the length nan"),
        ("(Poa_a:1,Poa_b:1,('it''s':1,Carex:1):0);", "no two of the fitted species share a branch"),
        (NEWICK.replace("Carex", "Carrex"), "lacks 1 of the 4 species: 'Carex'.*'Carrex' for 'Carex'.*--missing-tips"),
    ],
)
def test_a_faulty_tree_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        check_phylogeny(read(tmp_path, text), SPECIES, None)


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
        (TAXONOMY[["family", "order"]], "'order' do not lie within those of 'family'"),
        (TAXONOMY.assign(status=list("xyxyxyx")), "'status' do not lie within"),
        (TAXONOMY.replace("E", "f"), "two spellings"),
    ],
)
def test_columns_that_are_no_ranks_in_order_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        read_phylogeny(None, table)
