import datetime
import gzip
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.io.stata import StataWriter117
from pandas.testing import assert_frame_equal
from pyarrow import parquet

from probreg import datasets
from probreg.data.tables import read_table
from probreg.support.errors import ProbregError, ProbregWarning

CLEAN = "x,y\n1,2.5\n2,4.5\n3,5.5\n4,4.5\n5,5.5\n"
TABLE = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [2.5, 4.5, 5.5, 4.5, 5.5]})
SAME_TABLE = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": 'x,y\n1,"2,5"\n2,"4,5"\n3,"5,5"\n4,"4,5"\n5,"5,5"\n',
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned with spaces": CLEAN.replace(",", "    "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Trial results,\n,\n" + CLEAN,
    "title that is a column's name": "y\n" + CLEAN,
    "notes as wide as the table": "Outcome,y\nExported,2024-01-31\n\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("3,", ",\n\n  \n3,") + ",\n",
    "a row of dashes for units": CLEAN.replace("y\n", "y\n-,-\n"),
    "padded header": CLEAN.replace("x,y", " x , y\xa0"),
    "trailing separators": CLEAN.replace("5\n", "5,\n"),
    "some trailing separators": CLEAN.replace("4.5\n", "4.5,,\n"),
    "trailing separators in the header": CLEAN.replace("y", "y,,,").replace("4.5\n", "4.5,\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.split()),
    "R's write.table": '"x" "y"\n"1" 1 2.5\n"2" 2 4.5\n"30" 3 5.5\n"4" 4 4.5\n"5" 5 5.5\n',
    "R's write.csv": TABLE.to_csv(),
    "printed": TABLE.to_string(),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return write_and_read


def column_of(*cells):
    return "id;v\n" + "".join(f"{i + 10};{cell}\n" for i, cell in enumerate(cells))


@pytest.mark.parametrize("columns", [None, ["y"], ["y", "x"], ["y", "misspelt"]])
@pytest.mark.parametrize("form", SAME_TABLE)
def test_an_ordinary_file_reads_like_a_clean_one(form, columns, read):
    assert_frame_equal(read(SAME_TABLE[form], columns=columns).reset_index(drop=True), TABLE)


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
@pytest.mark.parametrize("name", datasets.names())
def test_real_tables_come_back_whole(name, style, read):
    table = datasets.load(name)
    assert_frame_equal(read(table.rename_axis(None).to_csv(**style)), table, check_names=False)


def test_a_header_takes_the_callers_spelling(read):
    assert_frame_equal(read(CLEAN.replace("x,y", " X , Y"), columns=["x", "y"]), TABLE)
    assert read("X,x\n1,2\n", columns=["x"])["x"].tolist() == [2]
    with pytest.raises(ProbregError, match="'AGE', 'Age'"):
        read("AGE,Age\n1,2\n", columns=["age"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12"], [1234.5, 12]),
        (["1.234,5", "42.000"], [1234.5, 42000]),
        (["1.500.000", "42.000"], [1500000, 42000]),
        (["1\u202f234,5", "2 000"], [1234.5, 2000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["−2.5", "(3.5)", "4.5-", "１.５"], [-2.5, -3.5, -4.5, 1.5]),
        (["$1,200.50", "-$3", "7"], [1200.5, -3, 7]),
        (["3,5 €", "1,5e3 €"], [3.5, 1500]),
        (["0.125", "42.000"], [0.125, 42]),
        (["1.5", "NA", "n/a", ".", "-", "", " NULL "], [1.5, *[np.nan] * 6]),
    ],
)
def test_numbers_as_people_write_them(cells, expected, read):
    np.testing.assert_array_equal(read(column_of(*cells))["v"], expected)


@pytest.mark.parametrize("unit", ["%", " kg", " °C"])
def test_one_unit_is_removed_with_a_warning(unit, read):
    with pytest.warns(ProbregWarning, match=unit.strip()):
        assert read(column_of(f"45{unit}", f"2.5{unit}"))["v"].tolist() == [45, 2.5]


@pytest.mark.parametrize(
    "cells",
    [["None", "low"], ["1st", "2nd"], ["12", "12A"], ["1.2.10", "1.2.11"], ["18-24", "25-34"]],
)
def test_labels_stay_labels(cells, read):
    assert read(column_of(*cells))["v"].tolist() == cells


def test_labels_that_look_alike_are_one_level(read):
    assert read(column_of("Zoë B", "Zoe\u0308\xa0B ", " Zoë  B"))["v"].nunique() == 1


def test_a_stray_word_leaves_plain_numbers_as_text(read):
    assert read(column_of("1,5", "2,5", "pending"))["v"].tolist() == ["1.5", "2.5", "pending"]


def test_what_comes_after_the_sampled_lines_counts_too(read):
    start = "x;y\n" + "1;2\n" * 300_000
    assert read(start + "7;2,5\n")["y"].iloc[-2:].tolist() == [2, 2.5]
    assert read(start + "7;pending\n")["y"].iloc[-2:].tolist() == ["2", "pending"]
    with pytest.raises(ProbregError, match=r"42\.000"):
        read(start + "7;42.000\n")


def test_three_decimals_between_commas_are_decimals(read):
    assert read("x,y\n1,2.134\n2,3.870\n")["y"].tolist() == [2.134, 3.87]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-03"],
        ["2024/1/31", "2024/2/3"],
        ["31/01/2024", "03/02/2024"],
        ["1/31/2024", "2/3/2024"],
        ["31.01.2024 00:00", "03.02.2024 00:00"],
        ["1/31/2024 12:00 AM", "2/3/2024 12:00 AM"],
        ["31 Jan 2024", "February 3, 2024"],
    ],
)
def test_dates(cells, read):
    dates = read(column_of(*cells, ""))["v"]
    assert dates.dtype == "datetime64[us]"
    assert dates.tolist() == [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-03"), pd.NaT]


def test_times_with_offsets(read):
    dates = read(column_of("2024-01-31T01:00:00+01:00", "2024-02-03T00:00:00Z", ""))["v"]
    assert dates.dtype == "datetime64[us, UTC]"
    assert dates.tolist() == [*pd.to_datetime(["2024-01-31", "2024-02-03"], utc=True), pd.NaT]
    with pytest.raises(ProbregError, match="Write them one way"):
        read(column_of("2024-01-31 01:00+01:00", "2024-02-03 00:00"), columns=["v"])


def test_a_guessed_century_is_reported(read):
    with pytest.warns(ProbregWarning, match="1999 to 2024"):
        read(column_of("31/01/24", "03/02/99"))


@pytest.mark.parametrize(
    ("cells", "message", "options", "first"),
    [
        (["42.000", "7"], "--decimal ,", {"decimal": ","}, 42000),
        (["42.000", "7"], "could be 42 or 42000", {"decimal": "."}, 42),
        (["1,200", "7"], "could be 1200 or 1.2", {"decimal": "."}, 1200),
        (["01/02/2024"], "--dayfirst", {"dayfirst": True}, pd.Timestamp("2024-02-01")),
        (["01/02/2024"], "--no-dayfirst", {"dayfirst": False}, pd.Timestamp("2024-01-02")),
        (["2 kg", "300 g"], "mixes units.*--text v", {"text": ["v"]}, "2 kg"),
        (["1.2k", "900"], "mixes units", {"text": "v"}, "1.2k"),
        (["$2", "€3"], "mixes units", {"text": ["v"]}, "$2"),
        (["1.5", "2,5"], "mixes decimal", {"text": ["v"]}, "1.5"),
        (["13/01/2024", "01/14/2024"], "is not one", {"text": ["v"]}, "13/01/2024"),
        (
            ["2024-01-01", "2024-01-02", "soon"],
            "--missing soon",
            {"missing": ["soon"]},
            pd.Timestamp("2024-01-01"),
        ),
    ],
)
def test_an_ambiguous_column_matters_only_if_used(cells, message, options, first, read):
    text = column_of(*cells)
    for used in ({}, {"columns": ["id", "v"]}, {"columns": ["id"], "all_columns": True}):
        with pytest.raises(ProbregError, match=message):
            read(text, **used)
    assert read(text, columns=["id"])["v"].tolist() == cells
    assert read(text, **options)["v"][0] == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("1,2.5\n2,4.5\n", "Line 1 holds numbers"),
        ("x,x,y\n1,2,3\n", "2 columns are called 'x'"),
        (CLEAN.replace("3,5.5", "5.5"), "Line 4 .* 1 value"),
        (CLEAN.replace("3,5.5", "3,5,5"), "Line 4 .* 3 value"),
        (CLEAN.replace(".", ","), "Line 2 .* 3 value"),
        (CLEAN.replace(",", " ").replace("3 ", "  "), "Line 4"),
        (CLEAN.replace("3,", '"3,'), "Line 4"),
        (CLEAN + "Source: the lab\n", "--skip-footer 1"),
        (CLEAN + "Total,22.5\n", "'Total'.*--skip-footer 1"),
        (CLEAN + "15,22.5\n", "last row"),
        (CLEAN + ",22.5\n", "last row"),
        (CLEAN + "Mean,4.5\n", "'Mean'"),
        ("g,y\na,1\nb,2\nNorth total,3\nc,5\n", "'North total'.*Delete"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(text, message, read):
    with pytest.raises(ProbregError, match=f"data.csv: .*{message}"):
        read(text, columns=["x", "y"])


def test_footers_are_left_out_or_kept_on_request(read):
    assert_frame_equal(read(CLEAN + "Total,22.5\n\nSource: the lab\n\n", skip_footer=2), TABLE)
    assert len(read(CLEAN + "15,22.5\n", skip_footer=0)) == 6


def test_total_can_be_a_level(read):
    assert len(read("knee,y\nPartial,1\nPartial,7\nTotal,3\nTotal,4\n")) == 4


@pytest.mark.parametrize("size", [8, 200])
def test_a_level_called_total_is_not_taken_for_one_but_a_real_total_is(size, read):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.integers([2, 2, 4], size=(size, 3)), columns=list("abc"))
        table.insert(0, "g", rng.choice(["Partial knee", "Scope", "Total knee", "Hip total"], size))
        table["y"] = rng.normal(5, 1, size).round(2)
        assert len(read(table.to_csv(index=False))) == size
        table.loc[size] = ["Total, all sites", *table.iloc[:, 1:].sum()]
        with pytest.raises(ProbregError, match="Total, all sites"):
            read(table.to_csv(index=False))


@pytest.mark.parametrize(
    "rows",
    [
        "a,1 b,2 Total,3 a,3 b,4 Total,7 a,5",
        "a,1 b,2 Subtotal,3 a,3 b,4 Subtotal,7 Total,10",
        "Total,3 a,1 b,2 Total,7 a,3 b,4",
        "Total,10 a,1 b,2 c,3 d,4",
        "a,1 North-total,1 b,2 c,3 South-total,5 d,9",
        "Total-knee,1 a,2 Total-knee,7 Total,",
        "a,1:00:00 b,0:30:00 c,0:10:00 Total:all,1:40:00",
    ],
)
def test_totals_are_found_above_below_and_between_their_rows(rows, read):
    with pytest.raises(ProbregError, match="summary of other rows"):
        read("g,y\n" + rows.replace(" ", "\n"))


def test_repeated_names_are_harmless_unless_used(read):
    assert read("note,note,y\na,b,3\n", columns=["y"])["y"].tolist() == [3]


def test_missing_values_can_be_added_and_taken_away(read):
    assert read(column_of("-999", "1.5"), missing=[-999])["v"].isna().tolist() == [True, False]
    assert read(column_of("NA", "007"), text=["v"])["v"].tolist() == ["NA", "007"]


def test_the_layout_can_be_stated(read):
    table = read("a:b\n900:902\n1:2\n", separator=":", header=2)
    assert table.to_dict("list") == {"900": [1], "902": [2]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(encoding, read):
    content = "size,y\ngroß,1\n".encode(encoding)
    with pytest.raises(ProbregError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding)["size"][0] == "groß"


def test_gzip(read):
    assert_frame_equal(read(gzip.compress(CLEAN.encode()), "data.csv.gz"), TABLE)


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"encoding": "x"}, {"header": 0}, {"separator": ";;"}, {"text": ["z"]}],
)
def test_a_wrong_option_is_named(options, read):
    with pytest.raises(ProbregError, match=next(iter(options))):
        read(CLEAN, **options)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.dta", "a.csv.gz"])
def test_a_missing_or_damaged_file(name, read, tmp_path):
    with pytest.raises(ProbregError, match="No such file"):
        read_table(tmp_path / name)
    with pytest.raises(ProbregError, match=name):
        read(CLEAN, name)


def test_a_workbook_with_a_title_and_notes(tmp_path):
    table = TABLE.assign(
        y=[1.125, 2.125, 3.125, 4.125, np.nan],
        day=pd.date_range("2024-01-01", periods=5, unit="us"),
        level=["None", "a", "b", "a", "b"],
        treated=[True, False, True, True, False],
    )
    path = tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"About": ["A trial"]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["A1"] = "Results"
    for options in ({"columns": ["y"]}, {"sheet": "Data"}, {"sheet": 2}):
        assert_frame_equal(read_table(path, **options), table)
    assert len(read_table(path, sheet=2, skip_footer=1)) == 4
    with pytest.raises(ProbregError, match=r"'Notes', 'Data'.*--sheet"):
        read_table(path)
    with pytest.raises(ProbregError, match="Did you mean 'Data'"):
        read_table(path, sheet="data")


def test_parquet_dates_and_decimals(tmp_path):
    stored = pd.DataFrame({"Day": [datetime.date(2024, 1, 2)], "y": [Decimal("1.25")]})
    stored.to_parquet(tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet", columns=["day", "y"])
    assert [kind.kind for kind in table.dtypes] == ["M", "f"]
    assert table.iloc[0].tolist() == [pd.Timestamp("2024-01-02"), 1.25]


def test_stata_labels_and_missing_values(tmp_path):
    stored = pd.DataFrame({"g": pd.Categorical(["a", "b"]), "s": ["", "c"], "y": [1.5, -9]})
    stored.to_stata(tmp_path / "a.dta", write_index=False)
    table = read_table(tmp_path / "a.dta", missing=[-9])
    assert table["g"].tolist() == ["a", "b"]
    assert table[["s", "y"]].isna().to_numpy().tolist() == [[True, False], [False, True]]


def stata(tmp_path, columns, labels=None, formats=None, **options):
    path = tmp_path / "a.dta"
    writer = StataWriter117(path, pd.DataFrame(columns), write_index=False, value_labels=labels)
    for position, name in enumerate(columns):
        writer.fmtlist[position] = (formats or {}).get(name, writer.fmtlist[position])
    writer.write_file()
    return read_table(path, **options)


@pytest.mark.parametrize("missing", [[99], ["refused"]])
def test_a_stata_number_with_a_few_labels_is_a_number(missing, tmp_path):
    columns = {"age": [20, 30, 40, 99], "agree": [1, 2, 3, 4], "sex": [2, 1, 99, 2]}
    labels = {
        "age": {99: "refused"},
        "agree": {1: "not at all", 4: "fully"},
        "sex": {1: "m", 2: "f", 99: "refused"},
    }
    with pytest.warns(ProbregWarning, match="'age'.* 99.*--missing refused"):
        assert stata(tmp_path, columns, labels)["age"].tolist() == columns["age"]
    table = stata(tmp_path, columns, labels, missing=missing)
    np.testing.assert_array_equal(table["age"], [20, 30, 40, np.nan])
    assert table["agree"].tolist() == [1, 2, 3, 4]
    assert table["sex"].cat.categories.tolist() == ["m", "f"]
    assert table["sex"].cat.codes.tolist() == [1, 0, -1, 1]


def test_each_stata_code_is_a_level_even_with_a_repeated_label_or_none(tmp_path):
    table = stata(tmp_path, {"g": [10.0, 2, 1, 0]}, {"g": {0: "own", 1: "other", 2: "other"}})
    assert table["g"].cat.categories.tolist() == ["own", "other (1)", "other (2)", "10"]
    assert table["g"].cat.codes.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("format", "stored", "expected"),
    [
        ("%ty", 2020, 2020),
        ("%tyCCYY", 2020, 2020),
        ("%th", 121, pd.Timestamp("2020-07-01")),
        ("%tq", -1, pd.Timestamp("1959-10-01")),
        ("%tm", 722, pd.Timestamp("2020-03-01")),
        ("%tw", 3121, pd.Timestamp("2020-01-08")),
        ("%-tdDD/NN/CCYY", 99, pd.Timestamp("1960-04-09")),
        ("%d", 21915, pd.Timestamp("2020-01-01")),
        ("%tc", 21915 * 86_400_000 + 500, pd.Timestamp("2020-01-01 00:00:00.5")),
        ("%tC", 21915 * 86_400_000 + 27_000, pd.Timestamp("2020-01-01")),
    ],
)
def test_stata_dates(format, stored, expected, tmp_path):
    when = stata(tmp_path, {"t": [stored, np.nan]}, formats={"t": format}, missing=[99])["t"]
    assert when[0] == expected
    assert pd.isna(when[1])


@pytest.mark.parametrize("kind", ["float32", "Float32", "float32[pyarrow]", "float64", "category"])
def test_missing_reaches_every_stored_type(kind, tmp_path):
    stored = {
        "x": pd.Series([-99.9, 1.5]).astype(kind),
        "g": pd.Categorical(["refused", "a"]),
        "day": pd.to_datetime(["1900-01-01", "2024-01-01"]),
        "id": [-9, 2**53 + 1],
    }
    pd.DataFrame(stored).to_parquet(tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet", missing=[-99.9, "refused", "1900-01-01", -9])
    assert table.iloc[0].isna().all()
    assert table.iloc[1].tolist() == [1.5, "a", pd.Timestamp("2024-01-01"), 2**53 + 1]
    assert table["g"].cat.categories.tolist() == ["a"]


@pytest.mark.parametrize("cells", [["-99,9", "1,5"], ["-99.90", "1.5"], ["-99,90", "1.234,5"]])
def test_a_missing_number_is_found_however_it_is_written(cells, read):
    assert read(column_of(*cells), missing=[-99.9])["v"].isna().tolist() == [True, False]


def test_durations_and_times_of_day_are_durations_in_every_format(read, tmp_path):
    took = pd.to_timedelta(["30min", "26h", "90.5s", None]).as_unit("us")
    times = [datetime.time(0), datetime.time(8, 30), None, datetime.time(23, 59, 59)]
    at = pd.to_timedelta(["0h", "8.5h", None, "86399s"]).as_unit("us")
    expected = pd.DataFrame({"took": took, "at": at, "overflowing": took})
    book = openpyxl.Workbook()
    book.active.append(list(expected))
    for duration, time in zip(took, times, strict=True):
        duration = None if pd.isna(duration) else duration.to_pytimedelta()
        book.active.append([duration, time, duration])
        book.active.cell(book.active.max_row, 3).number_format = "h:mm"
    book.save(tmp_path / "t.xlsx")
    expected.assign(at=times).to_parquet(tmp_path / "t.parquet")
    for table in (
        read_table(tmp_path / "t.xlsx"),
        read_table(tmp_path / "t.parquet"),
        read(expected.assign(at=times).to_csv(index=False)),
    ):
        assert_frame_equal(table, expected)
    signed = read(column_of("-0:30:00", "-1 days +23:30:00", "26:00:00"))["v"]
    assert signed.dt.total_seconds().tolist() == [-1800, -1800, 93600]
    with pytest.raises(ProbregError, match="--missing DNF"):
        read(column_of("1:00:00", "2:00:00", "DNF"))


def test_a_stata_count_beyond_the_calendar_is_named(tmp_path):
    stored = {"columns": {"t": [0, 99_999_999]}, "formats": {"t": "%td"}}
    with pytest.raises(ProbregError, match="--missing 99999999"):
        stata(tmp_path, **stored)
    dates = stata(tmp_path, **stored, missing=[99_999_999])["t"]
    assert dates.tolist() == [pd.Timestamp("1960-01-01"), pd.NaT]


def test_long_ids_keep_their_digits_beside_a_gap(read, tmp_path):
    ids = [2**60 + 1, None, 2**60 + 2]
    parquet.write_table(pyarrow.table({"v": ids}), tmp_path / "a.parquet")
    for table in (read_table(tmp_path / "a.parquet"), read(column_of(ids[0], "", ids[2]))):
        assert table["v"].tolist() == [ids[0], pd.NA, ids[2]]
    longer = [str(10**20 + 1), str(10**20 + 2)]
    assert read(column_of(*longer))["v"].tolist() == longer
    assert read(column_of(10**20, 2 * 10**20))["v"].tolist() == [1e20, 2e20]


PIECES = [*'xy,,;;\t "\n\n\n.-(%e', "1", "42.000", "2,5", "NA", "Total", "1/2/2024", "inf", "True"]


@pytest.mark.filterwarnings("ignore::probreg.support.errors.ProbregWarning")
@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    header=st.sampled_from(["", "y\n", "x,y\n", "x;y\n", "x y\n"]),
    pieces=st.lists(st.sampled_from(PIECES), max_size=25),
    columns=st.sampled_from([None, ["y"]]),
)
def test_any_text_gives_a_table_or_a_message(header, pieces, columns, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(header + "".join(pieces), encoding="utf-8")
    try:
        table = read_table(path, columns=columns)
    except ProbregError:
        return
    assert table.columns.is_unique
    assert len(table) > 0


def test_a_row_of_missing_values_keeps_its_place_but_an_empty_one_does_not(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,2\n,\nNA,NA\n\n3,4\n,\n")
    assert read_table(tmp_path / "t.csv")["x"].isna().tolist() == [False, True, False]


def test_a_first_row_of_missing_values_is_not_a_rule_but_dashes_are(read):
    assert read("x,y\n.,?\n1,2\n")["x"].isna().tolist() == [True, False]
    assert read("g,y\n---,---\na,2\n").to_dict("list") == {"g": ["a"], "y": [2]}


def test_separators_beyond_the_names_and_a_footer_together(read):
    text = 'x,y,\n"2,5",5\n"3,5",6,,\n,\nSource: "the lab\n'
    assert read(text, skip_footer=1).to_dict("list") == {"x": [2.5, 3.5], "y": [5, 6]}


def test_dates_beyond_the_range_of_nanoseconds(read):
    cells = ["1500-02-03", "9999-12-31", "2024-01-31"]
    assert read(column_of(*cells))["v"].tolist() == list(map(pd.Timestamp, cells))
    assert read(column_of(*cells), missing=[cells[1]])["v"].isna().tolist() == [False, True, False]


def test_a_merged_label_belongs_to_each_of_its_rows(tmp_path):
    table = pd.DataFrame({"site": list("aaabb"), "plot": [1, 2, 3, 1, 2], "y": [5, 3, 6, 2, 9]})
    table.set_index(["site", "plot"]).to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1)
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.xlsx"), table)
