"""BIOM, JUICE and sparse matrices, from the file to the community."""

import gzip
import json

import h5py
import numpy as np
import pytest
from scipy import sparse

from gjamclust.data.reading.survey import load_community
from gjamclust.errors import InputError
from gjamclust.settings.data import DataSettings

COUNTS = np.array([[3, 0, 1], [0, 0, 2], [5, 4, 0], [0, 1, 7]])
SAMPLES = ["007", "s2", "s3", "Forêt"]
OTUS = ["12", "b", "c"]
DEPTHS = ["1.5", "7", "2", "4"]
LINEAGES = [["k__A", "p__B"], ["k__A", "p__B"], ["k__C", ""]]
ROWS = [{"id": otu, "metadata": {"taxonomy": ranks}} for otu, ranks in zip(OTUS, LINEAGES, strict=True)]
COLUMNS = [{"id": sample, "metadata": {"a/b": depth}} for sample, depth in zip(SAMPLES, DEPTHS, strict=True)]


def load(source, **settings):
    return load_community(DataSettings(source, **{"response": "count"} | settings))


def biom_1(path, **changes):
    triples = [[int(j), int(i), int(COUNTS[i, j])] for i, j in np.argwhere(COUNTS)]
    table = {"matrix_type": "sparse", "shape": [3, 4], "rows": ROWS, "columns": COLUMNS, "data": triples}
    path.write_text(json.dumps(table | changes))


def biom_2(path, **changes):
    matrix = sparse.csr_array(COUNTS.T)
    datasets = {f"observation/matrix/{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}
    datasets |= {"observation/ids": OTUS, "sample/ids": SAMPLES}
    metadata = {"observation/metadata/taxonomy": LINEAGES, "sample/metadata/a@@SLASH@@b": DEPTHS}
    with h5py.File(path, "w") as file:
        for name, values in (datasets | (changes or metadata)).items():
            file[name] = values


def biom_2_0(path):
    as_json = [[json.dumps([entry["metadata"] for entry in entries])] for entries in (ROWS, COLUMNS)]
    biom_2(path, **dict(zip(["observation/metadata", "sample/metadata"], as_json, strict=True)))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "write", [biom_1, lambda path: biom_1(path, matrix_type="dense", data=COUNTS.T.tolist()), biom_2, biom_2_0]
)
def test_biom_gives_its_counts_its_samples_metadata_and_its_taxonomy(tmp_path, write, packed):
    path = tmp_path / "table.biom"
    write(path)
    if packed:
        content = gzip.compress(path.read_bytes())
        path = tmp_path / "table.biom.gz"
        path.write_bytes(content)
    community = load(path, formula="`a/b`", taxonomy=path)
    assert (list(community.sites), list(community.species)) == (SAMPLES, OTUS)
    np.testing.assert_array_equal(community.values, COUNTS)
    assert community.design[:, 1].tolist() == [1.5, 7, 2, 4]
    assert community.phylogeny.ranks == {"kingdom": ["k__A", "k__A", "k__C"], "phylum": ["p__B", "p__B", ""]}


@pytest.mark.parametrize(
    ("write", "changes", "message"),
    [
        (biom_1, {"shape": [4, 3]}, "its shape is not"),
        (biom_1, {"data": [[0, -1, 2]]}, "outside its shape"),
        (biom_1, {"data": [[0, 0.5, 2]]}, "outside its shape"),
        (biom_1, {"data": COUNTS.T.tolist()}, "do not suit"),
        (biom_1, {"rows": [{}] * 3}, "it lacks 'id'"),
        (biom_1, {"rows": [], "shape": [0, 4], "data": []}, "is empty"),
        (biom_1, {"rows": [{"id": otu} for otu in OTUS]}, "no metadata for each OTU"),
        (biom_1, {"columns": COLUMNS[:1] * 4}, "labels are repeated"),
        (biom_2, {"observation/matrix/indices": [10**9] * 7}, "not a readable BIOM"),
        (biom_2, {"sample/metadata/x": [1, 2]}, "do not match its ids"),
        (lambda path: path.write_text("#OTU ID\ta\n1\t2\n"), {}, "rename it to end in .tsv"),
    ],
)
def test_a_faulty_biom_file_is_refused(tmp_path, write, changes, message):
    write(tmp_path / "table.biom", **changes)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "table.biom", taxonomy=tmp_path / "table.biom")


def test_a_small_biom_file_that_declares_huge_datasets_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "table.biom", "w") as file:
        file.create_dataset("sample/ids", (10**10,), "S8", chunks=(1000,))
    with pytest.raises(InputError, match="more than the limit"):
        load(tmp_path / "table.biom")


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.dok_array])
def test_a_sparse_matrix_is_read_as_its_array(kind):
    community = load(kind(COUNTS))
    assert community.species == ("sp1", "sp2", "sp3")
    np.testing.assert_array_equal(community.values, COUNTS)


def test_a_sparse_matrix_past_the_limit_is_refused_before_it_is_filled():
    with pytest.raises(InputError, match="100,000 by 100,000 is more than the limit"):
        load(sparse.coo_array((10**5, 10**5)))


SPECIES = """Meadows; spring

Number of relevés: 4

;; 3 ; 1 ; 4 ; 2
Poa annua;6;3;.;5;.
Acer;1;.;.;3;1
Acer;4;.;.;1;.
Carex;6;1;2;.;7
"""
HEAD = "\nTable head:\n\nTable number;Releve number;ALTITUDE\n 1;3;300\n 2;1;335\n 3;4;370\n 4;2;405\n"


@pytest.mark.parametrize(
    "changed",
    [
        lambda text: text,
        lambda text: text.replace(";", "\t").replace("\n", "\r\n"),
        lambda text: text.replace(";", ",").replace("\n", "\r"),
        lambda text: text.replace("\n", ";;\n"),
        lambda text: text.replace("Number of relevés: 4", ""),
        lambda text: text.replace(";;", ";").replace(";6;", ";").replace("r;1;", "r;").replace("r;4;", "r;"),
    ],
)
def test_juice_gives_its_covers_and_joins_its_table_head_by_the_releves_numbers(tmp_path, changed):
    (tmp_path / "export.txt").write_bytes(changed(SPECIES + HEAD).encode("cp1252"))
    community = load(tmp_path / "export.txt", repeats="sum", formula="ALTITUDE")
    assert (list(community.sites), community.species) == (["3", "1", "4", "2"], ("Poa annua", "Acer", "Carex"))
    np.testing.assert_array_equal(community.values, COUNTS)
    assert community.design[:, 1].tolist() == [300, 335, 370, 405]


def test_juice_without_a_head_has_no_sites_table(tmp_path):
    (tmp_path / "export.txt").write_text(SPECIES, "utf-8")
    np.testing.assert_array_equal(load(tmp_path / "export.txt", repeats="sum").values, COUNTS)
    with pytest.raises(InputError, match="no table head"):
        load(tmp_path / "export.txt", sites=tmp_path / "export.txt", formula="1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SPECIES.replace(";7", "") + HEAD, "line 9: the row has 5 cells, but its header has 6"),
        (SPECIES.replace("; 4 ;", "; 9 ;") + HEAD, "line 13: no one column of the table head"),
        (SPECIES.replace(": 4", ": 5"), "there are 4 relevés, but the title counts 5"),
        (SPECIES.replace("Carex", '"Carex') + HEAD, "not a readable row"),
    ],
)
def test_a_faulty_juice_file_is_refused(tmp_path, text, message):
    (tmp_path / "export.txt").write_text(text, "utf-8")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "export.txt", repeats="sum")


def test_layers_that_add_up_past_full_cover_are_refused_as_a_sum(tmp_path):
    (tmp_path / "export.txt").write_text(SPECIES.replace(";3;1", ";60;1").replace(";1;.", ";70;."), "utf-8")
    with pytest.raises(InputError, match="the value is 130.*--repeats max"):
        load(tmp_path / "export.txt", response="percent", repeats="sum")
