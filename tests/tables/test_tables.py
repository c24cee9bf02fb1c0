import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gjamclust.decoding import read_text
from gjamclust.errors import InputError
from gjamclust.tables.cells import NotANumber, Notation, label
from gjamclust.tables.reader import Reader, read_chunks, read_table
from gjamclust.tables.writing import write_csv

LABELS = ["007", "1e3", "NA", "Forêt 1"]
COLUMNS = ("Carex (sect.) ×alpina", "NA", "007")
VALUES = np.array([[0, 1.25, 1234.5], [0.125, np.nan, 2], [-1, 0.5, 1500], [2.375, 0, 3]])
CLEAN = "site,Carex (sect.) ×alpina,NA,007\n007,0,1.25,1234.5\n1e3,0.125,NA,2\nNA,-1,0.5,1500\nForêt 1,2.375,0,3\n"
R_ROWS = '"007",0,1.25,1234.5\n"1e3",0.125,NA,2\n"NA",-1,0.5,1500\n"Forêt 1",2.375,0,3\n'
R_HEADER = '"Carex (sect.) ×alpina","NA","007"\n'


def continental(text):
    return text.replace(",", ";").replace(".", ",").replace("sect,", "sect.")


def each_line(pattern, text=CLEAN):
    return "".join(pattern.format(line, number=number) + "\n" for number, line in enumerate(text.splitlines(), 1))


SAVED = {
    "clean": CLEAN,
    "Excel's CSV UTF-8": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "Excel's CSV": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "Excel's Unicode Text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": continental(CLEAN).replace(";", "\t"),
    "semicolons and points": CLEAN.replace(",", ";"),
    "decimal commas": continental(CLEAN),
    "thousands points": continental(CLEAN).replace("1234", "1.234").replace("1500", "1.500"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1500", '"1,500"'),
    "thousands spaces": continental(CLEAN).replace("1234", "1\u202f234").replace("1500", "1 500"),
    "stray spaces": CLEAN.replace(",", " , ").replace("Forêt 1", "Forêt\xa01"),
    "decomposed accents": CLEAN.replace("ê", "e\u0302").replace("-1", "\u22121"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "empty columns": each_line(",{},,"),
    "trailing commas": CLEAN.split("\n")[0] + "\n" + each_line("{},", CLEAN.split("\n", 1)[1]),
    "title": "Survey of 2020,,,\nBy the park, in June\n\n" + CLEAN,
    "comment and sep": "sep=,\n# exported\n" + CLEAN.replace("site", "where"),
    "blank for missing": CLEAN.replace(",NA,2", ",,2"),
    "write.csv": '"",' + R_HEADER + R_ROWS,
    "write.csv with row numbers": '"","site",' + R_HEADER + each_line('"{number}",{}', R_ROWS),
    "write.csv2": continental('"",' + R_HEADER + R_ROWS),
    "write.table": (R_HEADER + R_ROWS).replace(",", " "),
    "write.table with tabs": (R_HEADER + R_ROWS).replace(",", "\t"),
}


def saved(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


def assert_clean(table):
    assert (list(table.labels), table.columns) == (LABELS, COLUMNS)
    np.testing.assert_array_equal(table.matrix(), VALUES)


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(tmp_path, form):
    assert_clean(read_table(saved(tmp_path, SAVED[form])))


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    for row in [["A title"], [], ["site", *COLUMNS]]:
        book.active.append(row)
    for name, row in zip(LABELS, VALUES.tolist(), strict=True):
        book.active.append([name, *(None if np.isnan(value) else value for value in row)])
    book.create_sheet("notes").append(["Counted in June"])
    book.save(tmp_path / "book.xlsx")
    assert_clean(read_table(tmp_path / "book.xlsx"))

    for row in [["site", "x"], [7.0, 1]]:
        (book["sites"] if "sites" in book else book.create_sheet("sites")).append(row)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        read_table(tmp_path / "book.xlsx")
    assert read_table(f"{tmp_path}/book.xlsx#sites").labels == ["7"]


def test_frames_and_arrays():
    frame = pd.DataFrame(VALUES, LABELS, COLUMNS)
    assert_clean(read_table(frame))
    assert_clean(read_table(frame.rename_axis("site").reset_index()))
    assert_clean(read_table(frame.rename_axis("site").reset_index().reset_index(names="Unnamed: 0")))
    assert_clean(read_table(frame.astype("Float64")))
    assert read_table(frame.rename_axis("site").reset_index().iloc[[2, 0]]).labels == ["NA", "007"]
    masked = read_table(np.ma.masked_equal([[1, 9], [0, 1]], 9), "occurrences")
    assert masked.columns == ("sp1", "sp2")
    np.testing.assert_array_equal(masked.matrix(), [[1, np.nan], [0, 1]])


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_an_integer_na_from_r_is_missing(kind):
    cells = np.array([[1, -(2**31)], [0, 1]], np.int32)
    np.testing.assert_array_equal(read_table(kind(cells), "occurrences").matrix(), [[1, np.nan], [0, 1]])
    assert cells[0, 1] == -(2**31)


def test_a_frame_of_distinct_levels_keeps_them_as_a_covariate():
    assert read_table(pd.DataFrame({"soil": list("abcdefg"), "x": 1.0}), "sites").columns == ("soil", "x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (b"site,a\n\x81\xff,1\n", "not text in UTF-8, UTF-16 or Windows-1252"),
        (CLEAN[:-5], "line 5: the row that starts with 'Forêt 1' has 2 cells"),
        (CLEAN.replace("1.25", "1,25"), "line 2: .* has 5 cells"),
        (CLEAN.replace("1e3", '"1e3'), "line 3: a quotation mark is not closed"),
        (CLEAN.replace("1e3", "007"), "repeated: '007'"),
        (CLEAN.replace("1e3", ""), "line 3: the column 'site' is empty"),
        (CLEAN.replace(",NA,007", ",NA"), "has 4 cells, but the header names 3"),
        (CLEAN.replace(",NA,007", ",,007"), "column 3 has no name"),
        (CLEAN.replace("1500", "1_500"), "row 'NA', column '007': '1_500' is not a number"),
        ('site,a\nA,"1,500"\nB,2\n', "'1,500' may have a decimal mark or a thousands separator"),
        ("site;a\nA;1.500\nB;0,5\nC;0.5\n", "'1.500' may have a decimal mark"),
        ("x,site\n1,A\n1,B\n", "The column 'x' must give each row a label"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_table(saved(tmp_path, text)).matrix()


def test_chunks_hold_every_row_once(tmp_path):
    path = saved(tmp_path, "site,x\n" + "".join(f"s{i},{i}\n" for i in range(500)))
    chunks = list(read_chunks(path, "sites", 170))
    assert [len(chunk) for chunk in chunks] == [170, 170, 160]
    assert np.concatenate([chunk.numbers("x") for chunk in chunks]).tolist() == list(range(500))


@given(st.lists(st.sampled_from(["0", "1", "", "12", "NA", "1.5", "0,5", "1,234", "1_0", "TRUE", "x"]), min_size=1))
def test_the_fast_paths_agree_with_reading_cell_by_cell(cells):
    for notation in (Notation(), Notation(",", proven=True)):
        for count in range(1, len(cells) + 1):
            try:
                expected = [notation.number(cell) for cell in cells[:count]]
            except NotANumber:
                with pytest.raises(NotANumber) as raised:
                    notation.numbers(np.array(cells, object))
                assert raised.value.position == count - 1
                break
            np.testing.assert_array_equal(notation.numbers(np.array(cells[:count], object)), expected)


WRITTEN = st.text('=+-@1a,;" é', min_size=1) | st.text('=a;" \n', min_size=1)


@given(st.lists(WRITTEN.map(label).filter(bool), min_size=2, max_size=5, unique=True))
def test_written_labels_come_back(tmp_path_factory, labels):
    path = tmp_path_factory.mktemp("written") / "table.csv"
    write_csv(pd.DataFrame(np.eye(len(labels)) / 3, pd.Index(labels, name="site"), labels), path)
    table = read_table(path)
    assert list(table.labels) == list(table.columns) == labels
    np.testing.assert_array_equal(table.matrix(), np.eye(len(labels)) / 3)


def test_written_text_is_no_spreadsheet_formula(tmp_path):
    frame = pd.DataFrame({"=a": ["=1+1", "-x"], "b": [-1, 2]}, pd.Index(["@x", "007"], name="site"))
    write_csv(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "site,'=a,b\n'@x,'=1+1,-1\n007,'-x,2\n"
    assert frame.iloc[0, 0] == "=1+1"


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    def chunks():
        yield pd.DataFrame({"a": [1]})
        raise InputError("bad row")

    path = saved(tmp_path, "old")
    with pytest.raises(InputError):
        write_csv(chunks(), path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("table.csv", "old")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "×", "µm", "Ærø", "š€œ", "ÄÖÜ", "“a”", "°C", "Müller’s", "charset=utf-8 ß"])
def test_names_come_back_in_each_encoding_however_short_or_late(tmp_path, encoding, name):
    for text in (f"{name},a\n1,2\n", "site,a\n" + "p,1\n" * 2000 + f"{name},2\n"):
        assert read_text(saved(tmp_path, text.encode(encoding))) == text


ODD_LINES = ["", " ", ",,", "q,1", "q,1,2,3", "q,1,2,", ",1,2", '"q,r",1,2', '"q\nr",1,2', '"q","1",2', " q , 1, 2 "]
ODD_LINES += [f"q,{cell},{cell}" for cell in ("", "NA", "None", "TRUE", "1_0", "1e3", "inf", "0x1", "1d2", "1\x002")]
ODD_LINES += ["q,0.1234567890123456789,-0.5", "q,1.500,2", "q,1 500,2"]


@pytest.mark.parametrize("odd", ODD_LINES)
@pytest.mark.parametrize("form", [str, continental])
def test_pandas_reads_a_body_as_the_careful_reader_does(tmp_path, odd, form):
    lines = [f'"s{row}",{row}.5,{row % 2}' for row in range(215)]
    path = saved(tmp_path, form("\r\n".join(["site,a,b", *lines[:209], odd, *lines[209:], "last,1,oops"])))

    def outcome(numeric):
        rows = []
        with pytest.raises(InputError) as refusal:
            for chunk in Reader(path, "occurrences").chunks("site", 1, numeric):
                rows += zip(chunk.labels, chunk.matrix().round(12).astype(str).tolist(), strict=True)
        return rows, str(refusal.value)

    assert outcome(True) == outcome(False)
    chunks = Reader(path, "occurrences").chunks("site", 5, True)
    assert [next(chunks).cells.dtype for _ in range(2)] == [object, np.float64]


def test_single_digits_are_read_at_once_only_if_each_cell_has_one(tmp_path):
    path = saved(tmp_path, "site,a,b\n" + "p,0,1\n" * 200 + "q,7,0\nr,,12\ns,12,\n")
    rows = [chunk.matrix()[0] for chunk in Reader(path, "occurrences").chunks("site", 1, True)]
    np.testing.assert_array_equal(rows[-3:], [[7, 0], [np.nan, 12], [12, np.nan]])


def test_a_column_without_a_heading_is_refused_however_late_it_is_filled(save):
    rows = "".join(f"s{row},1,,2\n" for row in range(300))
    assert read_table(save(f"site,a,,b\n{rows}")).columns == ("a", "b")
    with pytest.raises(InputError, match="column 3 has no name"):
        read_table(save(f"site,a,,b\n{rows}last,1,5,2\n"))


@pytest.mark.parametrize("numeric", [False, True])
@pytest.mark.parametrize(("separator", "doubtful", "late"), [("\t", "1.230", "0,5"), (";", "1,230", "0.5")])
def test_a_late_decimal_mark_that_would_change_a_number_is_refused(save, numeric, separator, doubtful, late):
    def read(middle):
        cells = [*["12"] * 250, middle, *["12"] * 250, late]
        text = "site|a|b\n" + "".join(f"s{row}|{cell}|1\n" for row, cell in enumerate(cells))
        chunks = Reader(save(text.replace("|", separator)), "sites").chunks("site", 50, numeric)
        return np.concatenate([chunk.numbers("a") for chunk in chunks])

    assert read("12")[-1] == 0.5
    with pytest.raises(InputError, match="decimals or thousands"):
        read(doubtful)


def test_a_dot_groups_thousands_only_where_a_decimal_comma_shows_it(save):
    for other, elevation in (("5", 1.23), ("0,5", 1230)):
        table = read_table(save(f"site\televation\tb\nA\t120\t{other}\nB\t1.230\t1\n"))
        assert table.numbers("elevation").tolist() == [120, elevation]


@pytest.mark.parametrize("text", ["\n", "a", ";", "a\n", b"\xe9", "\ufeff"])
def test_a_file_of_a_byte_or_two_is_an_empty_table(tmp_path, text):
    with pytest.raises(InputError, match="the table is empty"):
        read_table(saved(tmp_path, text))


def test_one_windows_byte_does_not_garble_a_file_in_utf_8(tmp_path):
    with pytest.raises(InputError, match="line 3: a character is not in UTF-8"):
        read_table(saved(tmp_path, "site,a\r\nForêt,1\r\n".encode() + "Pré,2\r\n".encode("cp1252")))


def with_remarks(separator, remarks, rows=300):
    lines = [[f"s{row}", "1", remarks.get(row, "")] for row in range(rows)]
    return "".join(separator.join(line) + "\n" for line in [["site", "a", "remark"], *lines])


@given(st.dictionaries(st.sampled_from([0, 1, 150, 250, 299]), st.sampled_from(['"big', '6" long', '"a" b', '"'])))
def test_with_tabs_a_stray_quote_is_a_plain_character(tmp_path_factory, remarks):
    table = read_table(saved(tmp_path_factory.mktemp("quotes"), with_remarks("\t", remarks)))
    assert table.texts("remark") == [remarks.get(row, "") for row in range(300)]


@pytest.mark.parametrize("separator", ",;|")
@pytest.mark.parametrize("remarks", [{5: '"big'}, {250: '"big', 251: '6"'}, {250: '"big', 270: '6" long'}, {299: '"'}])
def test_a_quote_that_would_swallow_rows_is_refused(tmp_path, separator, remarks):
    with pytest.raises(InputError, match=f"line {min(remarks) + 2}: a quotation mark is not closed"):
        read_table(saved(tmp_path, with_remarks(separator, remarks)))


@pytest.mark.parametrize("separator", ",\t")
def test_a_quoted_cell_may_hold_a_separator_or_a_line_break(tmp_path, separator):
    remarks = {5: f"wet{separator}cold", 250: "wet\ncold", 299: "wet\n\ncold"}
    table = read_table(saved(tmp_path, with_remarks(separator, {row: f'"{text}"' for row, text in remarks.items()})))
    assert table.texts("remark") == [remarks.get(row, "") for row in range(300)]


def test_a_table_of_invisible_characters_is_empty(tmp_path):
    (tmp_path / "a.csv").write_text(",\0\n\n\0")
    with pytest.raises(InputError, match="the table is empty"):
        read_table(tmp_path / "a.csv")
