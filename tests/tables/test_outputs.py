import pandas as pd
import pytest

from gjamclust.errors import InputError
from gjamclust.store.naming import check_destination
from gjamclust.tables import atomic
from gjamclust.tables.writing import (
    check_output,
    check_outputs,
    output_folder,
    replacing,
    together,
    write_csv,
    write_text,
)


def test_an_input_is_known_by_its_sheet_and_under_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_csv(pd.DataFrame({"a": [1]}), "~/book.xlsx")
    assert [path.name for path in tmp_path.iterdir()] == ["book.xlsx"]
    for out, source in (("book.xlsx", "book.xlsx#sites"), ("~/book.xlsx", "book.xlsx"), ("book.xlsx", "~/book.xlsx")):
        with pytest.raises(InputError, match="is an input"):
            check_output(out, source)
        with pytest.raises(InputError, match="is an input"):
            check_destination(out, True, [source])


def test_two_outputs_need_two_files(tmp_path):
    with pytest.raises(InputError, match="two outputs"):
        check_outputs([tmp_path / "new.csv", None, f"{tmp_path}/./new.csv"])


def test_a_failure_leaves_no_folder(tmp_path):
    with pytest.raises(InputError), replacing(tmp_path / "new" / "deeper" / "out.csv"):
        raise InputError("bad covariate")
    assert not list(tmp_path.iterdir())


def test_an_output_folder_is_checked_and_not_made(tmp_path):
    assert output_folder(tmp_path / "new" / "deeper") == tmp_path / "new" / "deeper"
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file is not a folder"):
        output_folder(tmp_path / "file" / "below")


def test_protection_modes_and_links_hold(tmp_path):
    locked, private, real, soft, hard = (tmp_path / name for name in ("locked", "private", "real", "soft", "hard"))
    for file, mode in ((locked, 0o444), (private, 0o600), (real, 0o664)):
        file.write_text("old")
        file.chmod(mode)
    soft.symlink_to("private")
    hard.hardlink_to(real)
    with pytest.raises(InputError, match="write-protected"):
        write_text("new", locked)
    for link in (soft, hard):
        write_text("new", link)
    assert [file.read_text() for file in (locked, private, real)] == ["old", "new", "new"] and soft.is_symlink()
    assert [file.stat().st_mode & 0o777 for file in (private, real)] == [0o600, 0o664]
    assert len(list(tmp_path.iterdir())) == 5


def test_a_set_of_files_is_replaced_whole_or_not_at_all(tmp_path):
    first, stale = tmp_path / "first", tmp_path / "stale"
    for file in (first, stale):
        file.write_text("old")
    with pytest.raises(KeyboardInterrupt), together([first, stale]):
        write_text("new", first)
        raise KeyboardInterrupt
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {first: "old", stale: "old"}
    with together([first, stale]):
        write_text("new", first)
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {first: "new"}


def test_a_table_that_excel_holds_is_refused_before_any_work(tmp_path, monkeypatch):
    def held(*_):
        raise PermissionError(13, "Permission denied")

    (tmp_path / "table.csv").touch()
    monkeypatch.setattr(atomic, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(type(tmp_path), "open", held)
    with pytest.raises(InputError, match="Close the program that has it open"):
        check_output(tmp_path / "table.csv")
