"""Saved fits."""

import json
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from support import ignoring_warnings, simulated

import probreg as pr

FORMULA = (
    "log(mpg) ~ poly(hp, 2) + scale(wt) * factor(cyl) + ns(qsec, 2) + I(am > 0) + offset(drat / 9)"
)
FIXTURES = Path(__file__).parent / "fixtures"


def reloaded(fit, folder, **options):
    pr.save_fit(fit, folder / "fit.nc", **options)
    return pr.load_fit(folder / "fit.nc")


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("mle", {"weights": "carb"}),
        ("mle", {"family": pr.families.StudentT(5)}),
        ("map", {"prior": pr.Lasso(lam=0.1, standardize=True)}),
        ("sample", {"prior": pr.Horseshoe(2)}),
        (
            "sample",
            {
                "prior": {"*": dist.Normal(0, 2)},
                "sigma_prior": dist.FoldedDistribution(dist.StudentT(3.0)),
            },
        ),
    ],
)
def test_a_loaded_fit_does_everything_as_before(method, options, cars, tmp_path):
    fit = getattr(pr.Model(FORMULA, cars, **options), method)()
    loaded = reloaded(fit, tmp_path)
    assert str(loaded) == str(fit)
    assert_frame_equal(loaded.summary(), fit.summary())
    assert_frame_equal(loaded.predict(cars, "observation"), fit.predict(cars, "observation"))
    assert_series_equal(loaded.residuals, fit.residuals)
    assert_frame_equal(pr.diagnose(loaded).to_frame(), pr.diagnose(fit).to_frame())


def test_a_loaded_fit_reports_as_before_and_arviz_opens_it(kids, tmp_path):
    import arviz_stats

    fit = pr.Model("kid_score ~ mom_iq", kids).sample(seed=0)
    assert pr.report(reloaded(fit, tmp_path)).html == pr.report(fit).html
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert_allclose(arviz_stats.ess(tree)["beta"], fit.summary()["ess_bulk"][:2])


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020", periods=20, tz="Europe/Paris", name="x0"),
        pd.MultiIndex.from_product([["a", "b"], range(10)]),
        pd.CategoricalIndex(list("ab") * 10),
        pd.RangeIndex(5, 45, 2),
    ],
)
def test_the_users_index_survives(index, tmp_path):
    fit = pr.Model("y ~ .", simulated(20, 2).set_axis(index)).mle()
    assert_series_equal(reloaded(fit, tmp_path).fitted, fit.fitted, check_freq=False)


def test_the_labels_of_rows_that_were_left_out_are_not_saved(tmp_path):
    table = {"g": [*"ababab", "SECRET"], "y": [1, 2, 4, 3, 5, 7, np.nan]}
    with ignoring_warnings():
        pr.save_fit(pr.Model("y ~ g", table).mle(), tmp_path / "fit.nc")
    assert list(pr.load_fit(tmp_path / "fit.nc").design.rows.columns["g"].categories) == ["a", "b"]
    assert b"SECRET" not in (tmp_path / "fit.nc").read_bytes()


def test_the_rows_can_be_left_out(cars, tmp_path):
    fit = pr.Model("mpg ~ wt", cars).sample(seed=0)
    loaded = reloaded(fit, tmp_path, rows=False)
    assert b"Maserati" not in (tmp_path / "fit.nc").read_bytes()
    assert_frame_equal(loaded.predict(cars), fit.predict(cars))
    assert "saved without its rows" in pr.report(loaded).html
    with pytest.raises(pr.ProbregError, match="without its rows"):
        _ = loaded.residuals


def test_a_users_prior_function_is_not_stored_but_its_fit_predicts(cars, tmp_path):
    def my_prior(names):
        return 5 * numpyro.sample("z", dist.Normal().expand([len(names)]))

    fit = pr.Model("mpg ~ wt", cars, prior=my_prior).sample(seed=0)
    loaded = reloaded(fit, tmp_path)
    assert str(loaded) == str(fit)
    assert_frame_equal(loaded.predict(cars), fit.predict(cars))
    assert "my_prior" in pr.report(loaded).html


@pytest.mark.parametrize("write", [pr.save_fit, pr.report])
def test_a_full_disk_leaves_the_old_file_whole(write, cars, tmp_path):
    resource = pytest.importorskip("resource")
    fit, path = pr.Model("mpg ~ wt", cars).mle(), tmp_path / "out"
    write(fit, path)
    whole, before = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (len(whole) // 2, len(whole) - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
        try:
            with pytest.raises(pr.ProbregError, match=r"Can't write .*out: File too large"):
                write(fit, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: whole}


@pytest.mark.parametrize("write", [pr.save_fit, pr.report])
@pytest.mark.parametrize("name", ["", "absent/f", "file/f", "n" * 300, "loop", "a\0b", "~no one/f"])
def test_an_unwritable_path_is_an_error(name, write, cars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    Path("loop").symlink_to("loop")
    with pytest.raises(pr.ProbregError, match=r"Can't write|null character"):
        write(pr.Model("mpg ~ wt", cars).mle(), name)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["file", "loop"]


def zeroed(content, start):
    return content[:start] + bytes(len(content[start : start + 512])) + content[start + 512 :]


def test_any_zeroed_sector_is_found_before_hdf5_reads_it(cars, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    pr.save_fit(pr.Model("mpg ~ wt", cars).mle(), path)
    whole, opened = path.read_bytes(), []
    monkeypatch.setattr("probreg.storage.hdf5.read", opened.append)
    damaged = {zeroed(whole, start) for start in range(0, len(whole), 512)} - {whole}
    assert len(damaged) > 20
    for content in (*damaged, whole[:-1], whole + b"\n"):
        path.write_bytes(content)
        with pytest.raises(pr.ProbregError, match="is damaged"):
            pr.load_fit(path)
    assert not opened


def test_a_format_1_file_that_hangs_hdf5_or_has_changed_is_refused(tmp_path):
    whole = (FIXTURES / "format1_posterior.nc").read_bytes()
    draw = pr.load_fit(FIXTURES / "format1_posterior.nc").groups()["posterior"]["sigma"][0, 0]
    for content in (
        zeroed(whole, 4096),  # HDF5 walks this heap for ever
        whole.replace(draw.to_numpy().tobytes(), bytes(8)),
    ):
        (tmp_path / "old.nc").write_bytes(content)
        with pytest.raises(pr.ProbregError, match="is damaged"):
            pr.load_fit(tmp_path / "old.nc")


def test_damaged_foreign_and_newer_files_are_refused(cars, tmp_path, monkeypatch):
    fit, path = pr.Model("mpg ~ wt", cars).mle(), tmp_path / "fit.nc"
    pr.save_fit(fit, path)
    whole = path.read_bytes()
    for damaged in (
        b"",
        whole[: len(whole) // 2],
        whole.replace(fit.beta.tobytes(), (2 * fit.beta).tobytes()),
    ):
        path.write_bytes(damaged)
        with pytest.raises(pr.ProbregError, match=r"fit\.nc is damaged"):
            pr.load_fit(path)
    with monkeypatch.context() as patch:
        patch.setattr("probreg.storage.netcdf.FORMAT", 99)
        pr.save_fit(fit, path)
    with pytest.raises(pr.ProbregError, match="newer probreg"):
        pr.load_fit(path)


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        *((version, kind) for version in (1, 2) for kind in ("mle", "mode", "posterior")),
        (2, "custom"),
        (3, "mle"),
    ],
)
def test_every_format_still_opens(version, kind, cars):
    """These files are never regenerated: they stand for the ones that users have saved."""
    fit = pr.load_fit(FIXTURES / f"format{version}_{kind}.nc")
    expected = json.loads((FIXTURES / f"format{version}_predictions.json").read_text())[kind]
    with ignoring_warnings():
        assert_allclose(
            fit.predict(cars[:3], "observation"), np.array(expected, dtype=float), rtol=1e-9
        )
    assert list(fit.residuals.index) == list(cars.index)
    assert pr.diagnose(fit).findings["normality"].status == "ok"
