"""Workbooks that openpyxl stumbles over, and cells that only look filled."""

import re
import zipfile

import pytest

from gjamclust.errors import InputError
from gjamclust.tables.reader import read_table

openpyxl = pytest.importorskip("openpyxl")


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    for row in [["Survey of 2020"], ["site", "a", "b"], *([f"s{i}", i, 1] for i in range(300))]:
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    return book


def saved(book, folder, part="", change=None):
    book.save(folder / "clean.xlsx")
    with zipfile.ZipFile(folder / "clean.xlsx") as clean, zipfile.ZipFile(folder / "book.xlsx", "w") as changed:
        for name in clean.namelist():
            changed.writestr(name, change(clean.read(name)) if change and part in name else clean.read(name))
    return folder / "book.xlsx"


def strict(xml):
    return re.sub(rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006", rb"purl.oclc.org/ooxml/\1", xml)


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("", strict),
        ("styles", lambda xml: re.sub(rb"<fill>.*?</fill>", b"<fill/>", xml)),
        ("sheet1", lambda xml: xml[:600]),
        ("sheet1", lambda xml: xml[:-600]),
    ],
)
def test_a_workbook_that_cannot_be_understood_gets_a_message(book, tmp_path, part, change):
    with pytest.raises(InputError, match="book.xlsx: not an xlsx workbook that can be read"):
        read_table(saved(book, tmp_path, part, change))


def test_a_chart_is_no_table(book, tmp_path):
    book.create_chartsheet("chart").add_chart(openpyxl.chart.BarChart())
    assert read_table(saved(book, tmp_path)).columns == ("a", "b")
    with pytest.raises(InputError, match="no such sheet of cells. The sheets are: 'Sheet'"):
        read_table(f"{tmp_path}/book.xlsx#chart")


def test_the_cause_of_blanks_is_named_unless_they_are_plain(book, tmp_path, caplog):
    book.active["B3"] = None
    read_table(saved(book, tmp_path))
    assert "blank" not in caplog.text
    book.active["C4"] = "=1+1"
    book.active.merge_cells("B250:B252")
    read_table(saved(book, tmp_path))
    assert "without a stored result are read as blank: 'C4'." in caplog.text
    assert "all but the first: 'B250:B252'." in caplog.text
