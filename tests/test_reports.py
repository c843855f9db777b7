"""Plots and the report."""

import base64
import html
import io
import os
import re
import shutil
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import ignoring_warnings, simulated

import probreg as pr

HOSTILE = r"<b id=bold>$\oops$ 日本</b>"
ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def model():
    data = simulated(120, 2).assign(g=["#plain", HOSTILE] * 60).rename(columns={"x0": "$a_$"})
    return pr.Model("y ~ `$a_$` * g + x1", data, prior=pr.Lasso())


@pytest.fixture(scope="module")
def fits(model):
    return {"<i>OLS</i>": model.mle(), "_mode": model.map(), "$Bayes_$": model.sample(seed=0)}


@pytest.fixture(scope="module")
def page(fits, tmp_path_factory):
    return pr.report(
        fits, tmp_path_factory.mktemp("report") / "report.html", title="<script>x</script>"
    )


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("name", pr.plot.__all__)
def test_a_plot_draws_users_text_and_leaves_matplotlib_alone(name, model, fits):
    posterior = fits["$Bayes_$"]
    special = {
        "path": [model],
        "prior_predictive": [model],
        "forest": [fits],
        "effect": [fits, "$a_$", "g"],
        "slope": [posterior, "$a_$", "g"],
    }
    if name in ("group_effects", "pooling"):
        data = simulated(120, 1).rename(columns={"x0": "$a_$"})
        data["$g_$"] = ["#plain", HOSTILE, "_c", "$d_$"] * 30
        special[name] = [pr.Model("y ~ `$a_$` + (`$a_$` | `$g_$`)", data).mle()]
    if name in ("fan", "forecast"):
        data = simulated(120, 1).rename(columns={"x0": "$a_$"})
        data["$g_$"] = ["#plain", HOSTILE] * 60
        quantiles = (pr.families.Quantile(q) for q in (0.1, 0.9))
        special["fan"] = [[pr.Model("y ~ `$a_$`", data, family=each).mle() for each in quantiles]]
        data["$a_$"] = np.arange(120) // 2
        special["forecast"] = [pr.Model("y ~ 1", data, correlation=pr.AR1("$a_$", "$g_$")).mle()]
    if family := {"calibration": "bernoulli", "rootogram": "poisson"}.get(name):
        data = simulated(120, 1).rename(columns={"x0": "$a_$"})
        data["$y_$"] = (data["y"] > data["y"].median()).astype(int) * (np.arange(120) % 3 > 0)
        special[name] = [pr.Model("`$y_$` ~ `$a_$`", data, family=family).mle()]
    before = dict(matplotlib.rcParams)
    figure = getattr(pr.plot, name)(*special.get(name, [posterior]))
    figure.savefig(io.BytesIO(), format="png", dpi=40)
    assert isinstance(figure, Figure)
    assert any(axes.lines or axes.collections for axes in figure.axes)
    assert dict(matplotlib.rcParams) == before
    assert not pyplot.get_fignums()


def test_the_forest_puts_each_estimate_beside_its_name(cars):
    fit = pr.Model("mpg ~ wt + hp + qsec", cars).mle()
    (axes,) = pr.plot.forest(fit, standardize=False).axes
    marks = np.vstack([each.get_offsets() for each in axes.collections])
    names = [
        axes.get_yticklabels()[np.abs(axes.get_yticks() - y).argmin()].get_text()
        for y in marks[:, 1]
    ]
    assert_allclose(marks[:, 0], fit.coef[names])


def test_the_report_keeps_text_as_text(page):
    assert not re.search("<b id|<script|<i>", page.html)
    assert "&lt;b id=bold&gt;" in page.html
    for image in re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page.html):
        assert b"<b id" not in base64.b64decode(image)
    assert page.path.read_text(encoding="utf-8") == page.html
    assert "<script" not in page._repr_html_()


def test_the_report_answers_in_order_and_says_what_healthy_looks_like(page):
    assert re.findall("<h2>(.*?)</h2>", page.html) == [
        "What was found",
        "Can it be trusted?",
        "Why the fits differ",
        "What to try next",
        "To reproduce it",
    ]
    assert "seed 0" in page.html
    captions = re.findall("<figcaption>(.*?)</figcaption>", page.html)
    assert len(captions) == len(re.findall('<img [^>]*alt="Chart', page.html)) > 8
    assert all("Healthy" in caption for caption in captions)


def in_view(page):
    return html.unescape(re.sub('<details>.*?</details>|src="[^"]*"', "", page.html, flags=re.S))


def test_only_the_plots_that_show_a_problem_stay_in_view():
    data = simulated(300, 1)
    sound = in_view(pr.report(pr.Model("y ~ x0", data).mle()))
    noise = np.random.default_rng(1).normal(size=300)
    data["y"] = data.x0 + noise * np.where(data.x0 > 0, 1.0, 0.5)
    uneven = in_view(pr.report(pr.Model("y ~ x0", data).mle()))
    assert "Size of the residuals" not in sound
    assert "Size of the residuals" in uneven
    assert "Leverage" not in uneven


def test_a_fits_name_never_runs_into_the_prose(cars):
    model = pr.Model("mpg ~ hp", cars, prior=pr.Ridge(lam=50))
    fits = {
        "zza": model.mle(),
        "zzb": model.sample(seed=0),
        "zzc": model.map(),
        "zzd": pr.Model("log(mpg) ~ hp + wt", cars, family="laplace").mle(),
    }
    prose = re.sub(
        '<thead>.*?</thead>|<th .*?</th>|src="[^"]*"', "", pr.report(fits, repairs=False).html
    )
    assert set(re.findall("(.)zz[a-d](.)", html.unescape(prose))) == {('"', '"')}


def test_the_report_names_only_the_rows_that_it_flags():
    data = simulated(200, 1).rename(index="patient-{:03}".format)
    data.loc["patient-007", "y"] = 40
    page = pr.report(pr.Model("y ~ x0", data).mle()).html
    images = b"".join(map(base64.b64decode, re.findall(r'base64,([^"]+)"', page))).decode()
    assert set(re.findall(r"patient-\d+", page + images)) == {"patient-007"}


@pytest.mark.parametrize(
    ("formula", "shape", "options", "method"),
    [
        ("y ~ 1", (10, 1), {}, "sample"),
        ("y ~ 0 + x0", (3, 1), {}, "mle"),
        ("y ~ .", (15, 60), {"prior": pr.Ridge(lam=1)}, "sample"),
        ("y ~ x0 + I(2 * x0) + I(x1 > 0)", (40, 2), {"family": "laplace"}, "mle"),
        ("I(0 * y + 1) ~ x0", (40, 2), {}, "mle"),
        ("y ~ x0", (3, 1), {}, "mle"),
        ("I(2 * x0) ~ x0", (40, 2), {}, "mle"),
    ],
)
def test_awkward_fits_still_get_a_report(formula, shape, options, method):
    with ignoring_warnings():
        fit = getattr(pr.Model(formula, simulated(*shape), **options), method)()
    assert not re.search(r"\bnan\b", re.sub('src="[^"]*"', "", pr.report(fit).html))


def test_a_failed_report_leaves_the_old_file(fits, tmp_path, monkeypatch):
    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(pr.plot, "forest", lambda fits: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pr.report(fits, tmp_path / "report.html")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_every_model_has_a_small_report():
    for model_file in (ROOT / "models").glob("*.toml"):
        assert (ROOT / "reports" / f"{model_file.stem}.html").stat().st_size < 700_000


def test_in_a_browser_the_report_is_offline_and_quiet_fits_a_phone_and_prints_whole(page):
    chromium = (
        os.environ.get("PROBREG_CHROMIUM")
        or shutil.which("chromium")
        or shutil.which("chromium-browser")
    )
    if chromium is None:
        pytest.skip("Chromium isn't on PATH, and PROBREG_CHROMIUM isn't set")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        for path in (page.path, *(ROOT / "reports").glob("*.html")):
            tab, requests, errors = browser.new_page(viewport={"width": 390, "height": 800}), [], []
            tab.on("request", lambda request, seen=requests: seen.append(request.url))
            tab.on("console", lambda message, seen=errors: seen.append(message.text))
            tab.goto(path.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert errors == []
            assert tab.evaluate("document.documentElement.scrollWidth") <= 390
            assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        tab.goto(page.path.as_uri())
        hidden = (
            "[...document.querySelectorAll('img, table, pre, dd')]"
            ".filter(each => !each.checkVisibility()).length"
        )
        assert tab.evaluate(hidden) > 10
        tab.emulate_media(media="print")
        assert tab.evaluate(hidden) == 0
