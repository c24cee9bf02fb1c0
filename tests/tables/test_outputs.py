import pandas as pd
import pytest

from gjamclust.errors import InputError
from gjamclust.store.naming import check_destination
from gjamclust.tables import atomic
from gjamclust.tables.writing import (
    RECORD,
    ResultFolder,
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


def write_results(folder, texts, command="change", overwrite=True, **options):
    with ResultFolder(folder, command, overwrite, **options).writing(list(texts)) as paths:
        for path, text in zip(paths, texts.values(), strict=True):
            write_text(text, path)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != RECORD}


def test_only_unchanged_earlier_results_are_deleted(tmp_path):
    write_results(tmp_path, dict.fromkeys(["a", "stale", "edited", "used", "odd\n é"], "1"))
    write_results(tmp_path, {"other": "1"}, "graph")
    (tmp_path / "edited").write_text("mine")
    (tmp_path / "own").write_text("1")
    with pytest.raises(InputError, match="(?s)a, odd.*, stale, used in .*--overwrite"):
        write_results(tmp_path, {"a": "2"}, overwrite=False)
    write_results(tmp_path, {"a": "2"}, inputs=[tmp_path / "used"])
    assert contents(tmp_path) == {"a": "2", "edited": "mine", "used": "1", "other": "1", "own": "1"}
    for name in ("edited", "own", "other"):
        with pytest.raises(InputError, match=f"would replace {name} in .* did not write"):
            write_results(tmp_path, {"a": "3", name: "3"})
    assert contents(tmp_path)["a"] == "2"


def test_overwrite_replaces_nothing_in_a_folder_of_the_users_own(tmp_path):
    (tmp_path / "sites.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        write_results(tmp_path, {"species.csv": "new", "sites.csv": "new"})
    assert contents(tmp_path) == {"sites.csv": "mine"}


def test_the_table_of_a_figure_replaces_only_one_that_was_drawn(tmp_path):
    (tmp_path / "field.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        write_results(tmp_path, {"field.csv": "1"}, "plot")
    write_results(tmp_path, {"a.csv": "1"}, "report", False)
    for name in ("a.csv", "b.csv", "b.csv"):
        write_results(tmp_path, {name: "2"}, "plot", False)
    write_results(tmp_path, {"a.csv": "3"}, "report", False)
    assert contents(tmp_path) == {"field.csv": "mine", "a.csv": "3", "b.csv": "2"}


def test_a_record_survives_damage_and_a_command_at_the_same_time(tmp_path):
    (tmp_path / RECORD).write_bytes(b'\xff\x00\nplot "cut')
    with ResultFolder(tmp_path, "plot").writing(["a"]) as (path,):
        write_text("1", path)
        write_results(tmp_path, {"b": "1"}, "plot")
    write_results(tmp_path, {"a": "2", "b": "2"}, "plot")
    assert contents(tmp_path) == {"a": "2", "b": "2"}
