"""A column means the same however it is stored, and a fit keeps only its own copy of it."""

import datetime as dt
import pickle
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg.cli import main
from probreg.sklearn import BayesianRegressor

ID = 76561197960265729
DAYS = ["2024-03-01", "2024-03-08", "2024-03-15"]
IDS = [ID, ID + 1, ID + 2]
LEVELS = {
    "int64": (pd.array(IDS, "int64"), str(ID + 1)),
    "nullable": (pd.array(IDS, "Int64"), str(ID + 1)),
    "unsigned": (pd.array([2**64 - 3, 2**64 - 2, 2**64 - 1], "UInt64"), str(2**64 - 2)),
    "arrow": (pd.array(IDS, "int64[pyarrow]"), str(ID + 1)),
    "float32": (pd.array([0.1, 0.2, 0.3], "float32"), "0.2"),
    "date": (pd.to_datetime(DAYS), DAYS[1]),
    "arrow date": (pd.array(pd.to_datetime(DAYS).date, "date32[pyarrow]"), DAYS[1]),
    "date category": (pd.Categorical(pd.to_datetime(DAYS)), DAYS[1]),
    "zoned": (pd.to_datetime(DAYS).tz_localize("Asia/Tokyo"), "2024-03-08 00:00:00+09:00"),
    "duration": (pd.to_timedelta([9, 10, 6000], "min"), "0 days 00:10:00"),
    "time": (pd.array([dt.time(9), dt.time(10), dt.time(11)], "time64[us][pyarrow]"), "10:00:00"),
}


def groups(levels):
    """The outcome is 0, 1 and 2 in the three levels, plus x, with errors that cancel."""
    which = np.tile([2, 0, 1], 8)
    x, error = np.repeat([-3.0, -1, 1, 3], 6), np.tile(np.repeat([0.1, -0.1], 3), 4)
    return pd.DataFrame({"g": levels[which], "x": x, "y": which + x + error})


def coef(formula, table):
    return pr.Model(formula, table).mle().coef


@pytest.mark.parametrize("storage", LEVELS)
def test_levels_keep_their_own_type(storage, tmp_path):
    levels, name = LEVELS[storage]
    data = groups(levels)
    fitted = pr.Model("y ~ factor(g) + x", data).mle()
    pr.save_fit(fitted, tmp_path / "fit.nc")
    on_dask = pr.Model("y ~ factor(g) + x", dd.from_pandas(data, 3)).mle()
    assert_allclose(on_dask.residuals.compute(), fitted.residuals)
    for fit in (fitted, pr.load_fit(tmp_path / "fit.nc"), on_dask):
        assert fit.coef.index[1] == f"factor(g)[T.{name}]"
        for level in (levels[1], name):
            assert_allclose(fit.predict({"g": level, "x": 0})["estimate"], 1)
        assert_allclose(pr.slope(fit, "g")["estimate"], [1, 2])
        assert_allclose(pr.contrast(fit, data[1:2], data[:1])["estimate"], 2)
        assert f"g = {name} rather than" in " ".join(str(pr.explain(fit)).split())
    assert_allclose(coef(f'y ~ factor(g, ref="{name}") + x', data), [1, -1, 1, 1])


@pytest.mark.parametrize("storage", ["int64", "float32", "date", "zoned", "duration"])
def test_an_interaction_is_told_and_drawn_by_level(storage):
    levels, name = LEVELS[storage]
    data = groups(levels)
    fit = pr.Model(
        "y ~ factor(g) * x", data.assign(y=data.y + data.x * (data.g == levels[1]))
    ).mle()
    assert_allclose(pr.slope(fit, "x", at={"g": list(levels)})["estimate"], [1, 2, 1])
    assert f"where g = {name};" in " ".join(str(pr.explain(fit)).split())
    assert pr.plot.line(fit).legends[0].get_texts()[1].get_text().strip() == f"g = {name}"
    for figure in (pr.plot.slope(fit, "x", "g"), pr.plot.residuals_by_predictor(fit, "g")):
        assert figure.axes[0].get_xticklabels()[1].get_text().startswith(name[:10])


def test_the_command_line_and_the_report_keep_levels(tmp_path, capsys):
    data = groups(np.array(IDS)).assign(day=np.repeat(DAYS[:2] * 4, 3))
    table, fit, report = (str(tmp_path / each) for each in ("d.csv", "fit.nc", "report.html"))
    data.to_csv(table, index=False)
    main(["fit", table, "y ~ factor(g) + factor(day) + x", "--save", fit, "--report", report])
    for name in (f"factor(g)[T.{ID + 1}]", f"factor(day)[T.{DAYS[1]}]"):
        assert name in Path(report).read_text(encoding="utf-8")
    main(["predict", fit, table, "--output", str(tmp_path / "out.csv")])
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["estimate"], data.y, atol=0.15)


@pytest.mark.parametrize("storage", ["int64", "float32", "date", "zoned", "duration"])
def test_a_column_can_be_both_a_number_and_a_factor(storage):
    levels, name = LEVELS[storage]
    data = groups(levels + np.array([0, 0, 100]) if storage == "int64" else levels)
    fit = pr.Model("y ~ factor(g) + scale(g):x", data).mle()
    apart = coef("y ~ factor(g) + scale(number):x", data.assign(number=data.g))
    assert fit.coef.index[1] == f"factor(g)[T.{name}]"
    assert_allclose(fit.coef, apart, atol=1e-6)
    assert_allclose(fit.predict(data)["estimate"], fit.fitted)
    assert_allclose(pr.slope(fit, "g")["estimate"], [1, 2])


@pytest.mark.parametrize("table", [dict, pl.DataFrame, pa.table])
@pytest.mark.filterwarnings("ignore:Dropped")
def test_long_ids_survive_a_gap(table):
    data = table({"g": [*IDS, *IDS, None], "y": [0.1, 1.1, 2.1, -0.1, 0.9, 1.9, 5]})
    assert_allclose(coef("y ~ factor(g)", data), [0, 1, 2], atol=1e-12)


def test_a_rounded_id_is_refused():
    data = groups(np.array(IDS))
    with pytest.raises(pr.ProbregError, match="too coarse"):
        pr.Model("y ~ factor(g)", data).mle().predict({"g": float(ID)})


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_id_in_a_formula_keeps_every_digit(sign, tmp_path):
    data, (_, second, third) = groups(sign * np.array(IDS)), (sign * each for each in IDS)
    assert_allclose(coef(f"y ~ I(g == {third})", data), [0.5, 1.5])
    assert_allclose(coef(f"y ~ I(g %in% c({second}, {third}))", data), [0, 1.5], atol=1e-12)
    pr.save_fit(pr.Model(f"y ~ factor(g, ref={third})", data).mle(), tmp_path / "fit.nc")
    assert_allclose(pr.load_fit(tmp_path / "fit.nc").coef["Intercept"], 2)


def test_a_float32_is_the_decimal_that_was_written():
    single, double = (groups(np.array([0.1, 0.2, 0.3], each)) for each in ("float32", "float64"))
    for formula in ("y ~ I(g > 0.2)", "y ~ I(g %in% c(0.1, 0.3))", "y ~ factor(g, ref=0.2)"):
        assert_allclose(coef(formula, single), coef(formula, double), atol=1e-12)
    fit = pr.Model("y ~ factor(g)", double).mle()
    assert_allclose(fit.predict(single)["estimate"], fit.fitted)


@pytest.mark.parametrize("levels", ["c(TRUE, FALSE)", 'c("TRUE", "FALSE")', "c(1, 0)"])
def test_levels_orders_a_flag(levels):
    fit = pr.Model(f"y ~ factor(g, levels={levels})", groups(np.array([False, True, True]))).mle()
    assert fit.coef.index[1].endswith("[T.False]")
    assert_allclose(fit.coef, [1.5, -1.5])
    assert pr.slope(fit, "g")["estimate"].to_dict() == {False: pytest.approx(-1.5)}


@pytest.mark.parametrize("keys", [[2, 10, 18], [0.5, 1.5, 2.5], pd.to_datetime(DAYS).date])
def test_a_key_that_partitions_a_folder_keeps_its_kind(keys, tmp_path):
    data = groups(np.array(keys))
    data.to_parquet(tmp_path, partition_cols=["g"])
    for formula in ("y ~ g + x", "y ~ factor(g) + x"):
        found = coef(formula, dd.read_parquet(tmp_path))
        pd.testing.assert_series_equal(found, coef(formula, data))


@pytest.mark.parametrize("order", [["low", "mid", "high"], [2, 10, 30]])
def test_dask_orders_levels_as_memory_does(order, tmp_path):
    data = groups(pd.Categorical(order, order))
    for at, pair in enumerate([order[1:], order[:2]]):
        part = data[data.g.isin(pair)]
        part.assign(g=part.g.cat.remove_unused_categories()).to_parquet(tmp_path / f"{at}.parquet")
    for options in ({}, {"dtype_backend": "pyarrow"}, {"filesystem": "arrow"}):
        found = coef("y ~ factor(g) + x", dd.read_parquet(tmp_path, **options))
        assert_allclose(found, [0, 1, 2, 1], atol=1e-12)
    plain = groups(np.array(order))
    lazy = dd.from_pandas(plain, 12).astype({"g": "category"})
    pd.testing.assert_series_equal(
        coef("y ~ g", lazy), coef("y ~ g", plain.astype({"g": "category"}))
    )


def test_a_date_as_a_number_is_nested_in_its_factor_on_dask(monkeypatch):
    monkeypatch.setattr("probreg.design.sources.SAMPLE_ROWS", 10)
    data = groups(LEVELS["zoned"][0]).assign(y=lambda each: each.y**2)
    found, expected = (
        pr.f_test(*(pr.Model(each, table).mle() for each in ("y ~ g", "y ~ factor(g)")))
        for table in (dd.from_pandas(data, 3), data)
    )
    assert_allclose(found.statistic, expected.statistic)


def test_a_polars_categorical_is_sorted_and_an_enum_is_not():
    data = pl.from_pandas(groups(np.array(["a", "b", "c"])))
    for rows in (data, data.reverse()):
        assert_allclose(coef("y ~ g", rows.cast({"g": pl.Categorical})), [0, 1, 2], atol=1e-12)
        assert_allclose(coef("y ~ g", rows.cast({"g": pl.Enum(["b", "c", "a"])})), [1, 1, -1])


@pytest.mark.parametrize("encoding", ["dictionary", "string_view"])
def test_arrow_encodings_of_text(encoding):
    data = groups(pd.Categorical(["a", "b", "c"]))
    column = pa.array(data.g) if encoding == "dictionary" else pa.array(list(data.g), "string_view")
    table = pa.table({"g": column, "x": data.x, "y": data.y})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    for each in (table, frame, dict(zip(table.column_names, table.columns, strict=True))):
        fit = pr.Model("y ~ g + x", each).mle()
        assert_allclose(fit.coef, [0, 1, 2, 1], atol=1e-12)
        assert_allclose(fit.predict(each)["estimate"], fit.fitted)
    assert_allclose(pr.contrast(fit, {"g": "a"}, frame)["estimate"], fit.fitted, atol=1e-12)


@pytest.mark.filterwarnings("ignore:Dropped", "ignore:Some rows")
def test_masked_values_are_missing():
    x, y, hidden = np.arange(1, 7), np.array([2.0, 4, 5, 4, 5, 99]), np.arange(6) == 5
    masked_x, masked_y = np.ma.array(x, mask=hidden), np.ma.array(y, mask=hidden)
    models = [
        pr.Model.from_arrays(masked_x[:, None], y),
        pr.Model.from_arrays(masked_x, y),
        pr.Model.from_arrays(x, masked_y[:, None]),
        pr.Model.from_arrays(x, y, weights=np.ma.array(np.ones(6), mask=hidden)),
        pr.Model("y ~ x", {"x": masked_x, "y": y}),
    ]
    for model in models:
        assert_allclose(model.mle().coef, [2.2, 0.6])
    fit = models[0].mle()
    for new in (masked_x[4:], {"x0": masked_x[4:]}):
        assert_allclose(fit.predict(new)["estimate"], [5.2, np.nan])
    assert fit.predict({"x0": masked_x[5]})["estimate"].isna().all()
    words = np.ma.array(list("aabbbz"), mask=hidden)
    assert_allclose(coef("y ~ g", {"g": words, "y": y}), [3, 5 / 3])
    with pytest.raises(ValueError, match="NaN"):
        BayesianRegressor().fit(x[:, None], masked_y)
    with pytest.raises(ValueError, match="NaN"):
        BayesianRegressor(draws=100).fit(x[:, None], y).predict(masked_x[:, None])


def hourly(zone, start="2024-01-01"):
    when = pd.date_range(start, periods=40, freq="h", tz=zone)
    return pd.DataFrame({"when": when, "y": np.arange(40) + np.tile([0.1, -0.1, -0.1, 0.1], 10)})


def test_a_time_with_no_zone_is_in_the_fits_zone(tmp_path):
    fitted = pr.Model("y ~ when", hourly("Asia/Tokyo")).mle()
    pr.save_fit(fitted, tmp_path / "fit.nc")
    noon = pd.Timestamp("2024-01-01 12:00")
    for fit in (fitted, pr.load_fit(tmp_path / "fit.nc")):
        for times in ([noon], [str(noon), "2024-01-01T03:00Z"], [noon, noon.tz_localize("+09:00")]):
            assert_allclose(fit.predict({"when": times})["estimate"], 12)
        change = pr.contrast(fit, {"when": "2024-01-01T00:00+09:00"}, {"when": noon})
        assert_allclose(change["estimate"], 12)
    with pytest.warns(match="outside 2024-01-01 to 2024-01-02 15:00"):
        fitted.predict({"when": "2025-01-01"})


def test_a_date_in_a_formula_is_in_the_columns_zone():
    data = hourly("Asia/Tokyo")
    assert_allclose(coef('y ~ I(when >= as.Date("2024-01-02"))', data), [11.5, 20])
    days = groups(LEVELS["zoned"][0]).assign(text=lambda each: each.g.dt.strftime("%Y-%m-%d"))
    for ref in (f'"{DAYS[1]}"', f'as.Date("{DAYS[1]}")'):
        assert_allclose(coef(f"y ~ factor(g, ref={ref})", days), [1, -1, 1])
    assert coef("y ~ factor(as.Date(text))", days).index[1].endswith(f"[T.{DAYS[1]}]")


@pytest.mark.parametrize(
    "time", ["2024-01-01 12:00", "2024-01-01T03:00Z", "2024-01-01 04:00+01:00"]
)
def test_times_in_files_keep_their_zone(time, tmp_path):
    hourly("Asia/Tokyo").to_csv(tmp_path / "data.csv", index=False)
    fit = pr.Model("y ~ when", pr.read_table(tmp_path / "data.csv")).mle()
    (tmp_path / "new.csv").write_text(f"when,row\n{time},1\n")
    assert_allclose(fit.predict(pr.read_table(tmp_path / "new.csv"))["estimate"], 12)


def test_a_time_that_cannot_be_placed_is_refused():
    with pytest.raises(pr.ProbregError, match="the fit's times have none"):
        pr.Model("y ~ when", hourly(None)).mle().predict(hourly("Asia/Tokyo"))
    fit = pr.Model("y ~ when", hourly("Europe/Paris", "2024-10-27")).mle()
    with pytest.raises(pr.ProbregError, match="clocks change"):
        fit.predict({"when": "2024-10-27 02:30"})
    assert_allclose(fit.predict({"when": "2024-10-27 02:30+01:00"})["estimate"], 3.5)


def test_format_1_keeps_its_level_names_and_reads_times_in_utc():
    fit = pr.load_fit(Path(__file__).parent / "fixtures" / "format1_types.nc")
    assert [name.rpartition("[T.")[2] for name in fit.coef.index[1:5]] == [
        "19790]",
        "2024-02-01 00:00:00]",
        "0.20000000298023224]",
        "True]",
    ]
    new = {"day": [DAYS[1]], "batch": pd.to_datetime(["2024-02-01"]), "dose": np.float32([0.2])}
    found = fit.predict(new | {"flag": [True], "when": ["2024-01-01 12:00"]})
    assert_allclose(found["estimate"], 20.895687332144007)
    assert_allclose(pr.slope(fit, "day")["estimate"], fit.coef.iloc[1])


@pytest.mark.parametrize("held", ["memory", "dask", "persisted", "filtered"])
def test_a_pickle_leaves_unused_columns_behind(held):
    array = np.random.default_rng(0).normal(size=(30, 3))
    data = pd.DataFrame(array, columns=["x", "y", "pay"], copy=False).assign(note="private")
    lazy = dd.from_pandas(data, 3)
    tables = {"dask": lazy, "persisted": lazy.persist(), "filtered": lazy[lazy.note != ""]}
    model = pr.Model("y ~ x", tables.get(held, data))
    for each in (model, model.mle()):
        content = pickle.dumps(each)
        assert b"private" not in content
        assert array[7, 2].tobytes() not in content
    assert_allclose(np.asarray(pickle.loads(content).residuals), np.asarray(each.residuals))


@pytest.mark.parametrize("order", ["C", "F"])
def test_editing_a_shared_array_changes_no_model(order):
    array = np.array(np.random.default_rng(0).uniform(1, 2, size=(9000, 3)), order=order)
    data = pd.DataFrame(array, columns=["x", "y", "w"], copy=False)
    models = [pr.Model("y ~ x", data, weights="w"), pr.Model.from_arrays(array[:, 0], array[:, 1])]
    expected = [model.mle().residuals.to_numpy(copy=True) for model in models]
    array[:] = 7
    for model, residuals in zip(models, expected, strict=True):
        assert_array_equal(model.mle().residuals, residuals)


@pytest.mark.parametrize("dtype", ["float64", "Float64", "int64"])
def test_editing_the_table_changes_no_model(dtype):
    data = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}, dtype=dtype)
    model = pr.Model("y ~ x", data)
    data.loc[0, "y"] = 99
    assert_allclose(model.mle().residuals, [-0.8, 0.6, 1, -0.6, -0.2])


@pytest.mark.parametrize("dtype", [object, pd.ArrowDtype(pa.decimal128(5, 2))], ids=str)
def test_a_decimal_level_is_the_number_that_it_stands_for(dtype):
    doses = pd.Series([Decimal("0.10"), Decimal("2.50"), Decimal("10.00")] * 3, dtype=dtype)
    fit = pr.Model("y ~ factor(dose)", pd.DataFrame({"dose": doses, "y": np.arange(9.0)})).mle()
    assert fit.predict({"dose": [0.1, 2.5, 10]})["estimate"].tolist() == pytest.approx([3, 4, 5])
