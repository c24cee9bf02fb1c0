"""Columns of dates, and conditions on them."""

import contextlib
import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gjamclust.errors import InputError
from gjamclust.tables.dates import date_form, holds_dates, read_dates
from gjamclust.tables.reader import read_chunks, read_table
from gjamclust.tables.where import matching

DAYS = pd.to_datetime(["2019-11-15", "2019-12-31", "2020-01-01", "2020-02-03"])


def column(*cells):
    return read_table(pd.DataFrame({"when": cells}).rename(index="s{}".format))


def since_1970(days):
    return [(day - datetime.datetime(1970, 1, 1)).days for day in days]


@pytest.mark.parametrize(
    ("written", "order"),
    [("%y%m%d", "ymd"), ("%d%m%y", "dmy"), ("%d%m%Y", "dmy"), ("%m%d%Y", "mdy"), ("%m.%Y", "my"), ("%Y%m", "ym")],
)
def test_numbers_that_may_be_dates_get_a_question_which_the_order_answers(written, order):
    table = column(*(text.lstrip("0") for text in DAYS.strftime(written)))
    with pytest.raises(InputError, match=f"a date.*--date-order .*{order}.*--date-order none"):
        holds_dates(table, "when")
    assert holds_dates(table, "when", order) and not holds_dates(table, "when", "none")
    expected = DAYS if "d" in order else [day.replace(day=1) for day in DAYS]
    assert read_dates(table, "when", order=order)[0].tolist() == since_1970(expected)


@pytest.mark.parametrize("numbers", [[2019, 2020], [2019.25, 2019.5], [1, 200, 365], [45123, 45200], [457812, 461355]])
def test_years_days_and_metres_are_plain_numbers(numbers):
    assert not holds_dates(column(*numbers), "when")


def test_one_bad_cell_among_packed_dates_is_named():
    table = column(20191115, 20190000, 20200115)
    assert holds_dates(table, "when")
    with pytest.raises(InputError, match="row 's1'.*'20190000' cannot be read as a date"):
        read_dates(table, "when")


@pytest.mark.parametrize(
    ("texts", "order", "message"),
    [
        (("2007-11/12", "2008-03/04"), None, "is an interval"),
        (("2007-11-13", "2007-11-13/15"), None, "row 's1'.*is an interval"),
        (("2007/2008",), None, "is an interval"),
        (("2010/11", "2011/12"), None, "a season"),
        (("01/02/2020", "03/04/2020"), None, "--date-order dmy or mdy"),
        (("01/02/65", "01/02/75"), "dmy", "two digits"),
        (("13/01/2020",), "mdy", "with --date-order mdy"),
        (("2020-01-01 25:00",), None, "cannot be read"),
    ],
)
def test_what_may_be_misread_is_refused(texts, order, message):
    with pytest.raises(InputError, match=message):
        read_dates(column(*texts), "when", order=order)


def test_a_zone_may_be_in_whole_hours():
    assert read_dates(column("1970-01-02T06:00+02", "1970-01-02T12:00-0330"), "when")[0].tolist() == [1.25, 1.5]


@pytest.mark.parametrize("fitted", ["%d %m %Y", "%Y %m %d"])
def test_the_last_chunk_settles_the_form_of_all(fitted):
    frame = pd.DataFrame({"when": ["03/04/2020"] * 5 + ["03/25/2020"]})
    assert date_form(read_chunks(frame, "sites", 2), "when", fitted) == "%m %d %Y"


@pytest.mark.parametrize("written", ["%Y-%m-%d", "%d/%m/%Y", "%Y%m%d", "%d %B %Y 14:30"])
@pytest.mark.parametrize(
    ("where", "rows"),
    [("when<=2019-12-31", [0, 1]), ("when>2019-12-31 & when<2020-02-01", [2]), ("when=2020-01-01,2020-02-03", [2, 3])],
)
def test_where_compares_dates_by_the_day(written, where, rows):
    assert matching(column(*DAYS.strftime(written), None), where).nonzero()[0].tolist() == rows


def test_where_says_how_to_write_a_date():
    for where in ("when>2019", "when>15/11/2019"):
        with pytest.raises(InputError, match="2024-01-31"):
            matching(column(*DAYS.strftime("%F")), where)


PIECES = ["2020", "1", "31", "0", "²", "٣", "-", "/", ".", " ", "T", ":", "may", "pm", "9" * 5000]
TEXT = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@given(st.lists(TEXT, min_size=1, max_size=3), st.sampled_from(["=", "!=", "<", "&", "`"]), TEXT)
def test_any_text_is_read_or_refused(cells, test, value):
    table = column(*cells)
    with contextlib.suppress(InputError):
        assert not holds_dates(table, "when") or len(read_dates(table, "when")[0]) == len(cells)
    with contextlib.suppress(InputError):
        assert matching(table, f"when{test}{value}").any()
