"""Tables and trees inside gzip and zip."""

import gzip
import zipfile

import numpy as np
import pytest

from gjamclust import decoding
from gjamclust.data.phylogeny import read_phylogeny
from gjamclust.decoding import file_and_part, read_bytes
from gjamclust.errors import InputError
from gjamclust.tables.reader import read_table

TABLE = "site;Forêt;b\ns1;1,5;2\ns2;0;3\n".encode("cp1252")
OTHER = b"site,c\ns1,7\n"


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("a.zip", {"counts.csv": TABLE}),
        ("a.ZIP", {"d/": b"", "d/counts.csv": TABLE, "__MACOSX/d/._counts.csv": OTHER, "d/.DS_Store": OTHER}),
        ("a.zip#counts.csv", {"d/counts.csv": TABLE, "d/old_counts.csv": OTHER}),
        ("a.zip#counts.csv", {"counts.csv": TABLE, "old/counts.csv": OTHER}),
        ("a.qza", {"id/VERSION": OTHER, "id/data/counts.csv": TABLE, "id/provenance/data/x.csv": OTHER}),
        ("counts.csv.gz", None),
    ],
)
def test_a_packed_table_is_read_as_the_file_inside(tmp_path, name, files):
    path = file_and_part(tmp_path / name)[0]
    if files:
        zipped(path, files)
    else:
        path.write_bytes(gzip.compress(TABLE[:9]) + gzip.compress(TABLE[9:]))
    table = read_table(tmp_path / name)
    assert (table.columns, table.matrix().tolist()) == (("Forêt", "b"), [[1.5, 2], [0, 3]])


def test_a_packed_tree_is_read(tmp_path):
    newick = b"((a:1,b:1):1,c:2);"
    (tmp_path / "tree.nwk.gz").write_bytes(gzip.compress(newick))
    zipped(tmp_path / "study.zip", {"tree.nwk": newick, "counts.csv": TABLE})
    for name in ("tree.nwk.gz", "study.zip#tree.nwk"):
        assert read_phylogeny(tmp_path / name, None).depths.tolist() == [2, 2, 2, 1, 0]


@pytest.mark.parametrize(
    ("part", "files", "message"),
    [
        ("", {"meta.xml": b"<a/>", "event.txt": TABLE}, "which of its files is meant.*a.zip#event.txt"),
        ("#sites.csv", {"event.txt": TABLE}, "It holds 'event.txt'"),
        ("#x.csv", {"a/x.csv": TABLE, "b/x.csv": OTHER}, "which of its files"),
        ("", {}, "holds no file"),
        ("", {"b.zip": TABLE}, "a .zip file in an archive is not read"),
        ("", {"b.rds": TABLE}, ".rds files are not read"),
    ],
)
def test_an_archive_without_one_clear_table_is_refused(tmp_path, part, files, message):
    with pytest.raises(InputError, match=message):
        read_table(f"{zipped(tmp_path / 'a.zip', files)}{part}")


def test_the_limit_applies_to_what_an_archive_holds(tmp_path, monkeypatch):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"0" * 1000))
    paths = [tmp_path / "a.gz", zipped(tmp_path / "a.zip", {"a": b"0" * 1000})]
    monkeypatch.setattr(decoding, "MAX_UNPACKED", 1000)
    assert [len(read_bytes(path)) for path in paths] == [1000, 1000]
    monkeypatch.setattr(decoding, "MAX_UNPACKED", 999)
    for path in paths:
        with pytest.raises(InputError, match="unpacks to more than the limit"):
            read_bytes(path)
    with pytest.raises(InputError, match="unusual compression"):  # zipfile cannot bound what bzip2 gives.
        read_bytes(zipped(tmp_path / "b.zip", {"a": b"0"}, zipfile.ZIP_BZIP2))


@pytest.mark.parametrize("name", ["a.zip", "a.gz"])
def test_a_damaged_archive_is_refused_or_gives_its_contents_whole(tmp_path, name):
    path = tmp_path / name
    whole = gzip.compress(TABLE, mtime=0) if name == "a.gz" else zipped(path, {"a.csv": TABLE}).read_bytes()
    random = np.random.default_rng(0)
    refused = 0
    for at in range(1, len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ random.integers(1, 256)]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                assert read_bytes(path) == TABLE
            except InputError:
                refused += 1
    assert refused > len(whole)
