"""ArviZ's plots of chains and of predictive checks, on as much of a fit as stays legible."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from probreg.checks.residuals import residuals_of
from probreg.engines import convergence
from probreg.fits import Fit, Posterior
from probreg.fits.base import require_fit
from probreg.fits.inference_data import SLASH
from probreg.fits.uncertainty import Inputs
from probreg.model import Model
from probreg.model.simulation import PriorPredictive
from probreg.plot import through_arviz
from probreg.plot.style import BLUE, GREY, INK, SIZE, SKY, grid_shape, legend, styled, text, wrapped
from probreg.program import effects_site
from probreg.scoring import leave_one_out
from probreg.support.errors import ProbregError, suggestion

MOST_PARAMETERS = 4
_REPLICATES, _PREDICTED_ROWS, _RANKED_DRAWS = 30, 2000, 250


def _require_posterior(fit: Fit) -> Posterior:
    if not isinstance(found := require_fit(fit), Posterior):
        raise ProbregError("This plot needs a posterior. Pass the result of `model.sample()`.")
    return found


def _chosen(fit: Posterior, names: Sequence[str] | str | None) -> dict[str, np.ndarray]:
    """Draws by name. By default: the worst-mixing parameter, the scales, then coefficients."""
    labels, values = fit.by_parameter()
    if names is None:
        worst = [labels[convergence.worst(values).r_hat_at]] if fit.run.problems else []
        scales = [
            name for name in (*fit.family.parameters, *fit.prior.parameters) if name in labels
        ]
        scales += fit.design.noise_labels[::-1][: max(MOST_PARAMETERS - 1 - len(scales), 0)]
        # One place is left for a coefficient.
        spreads = [name for name in fit.estimates if name.startswith("sd(")]
        scales += spreads[: max(MOST_PARAMETERS - 1 - len(scales), 0)]
        wanted = list(dict.fromkeys([*worst, *scales, *(labels[at] for at in fit.clearest)]))
        names = sorted(wanted[:MOST_PARAMETERS], key=labels.index)
    names = [names] if isinstance(names, str) else names
    if not len(names):
        raise ProbregError("`names` is empty. Name some parameters, or leave it out.")
    for name in names:
        if name not in labels:
            raise ProbregError(
                f"The posterior has no parameter {name!r}. {suggestion(name, labels)}"
            )
    return {name: values[labels.index(name)] for name in names}


def _dataset(arrays: Sequence[np.ndarray]) -> xr.Dataset:
    """Under plain names: the user's may hold what ArviZ reads as paths or mathematics."""
    coords = {"chain": range(arrays[0].shape[0]), "draw": range(arrays[0].shape[1])}
    return xr.Dataset(
        {f"p{at}": (("chain", "draw"), each) for at, each in enumerate(arrays)}, coords
    )


def _panel_each(
    plot: str, groups: dict[str, xr.Dataset], names: Sequence[str], **options: object
) -> Figure:
    _, columns, size = grid_shape(len(names))
    figure = through_arviz.draw(plot, groups, size, col_wrap=columns, **options)
    for axes, name in zip(figure.axes, names, strict=False):
        for place in ("center", "right"):
            axes.set_title("", loc=place)  # type: ignore[arg-type]
        axes.set_title(wrapped(name, 22), loc="left", fontsize=9)
        axes.set(xlabel="", ylabel="")
        axes.locator_params(nbins=3)
        for each in axes.lines:
            each.set_rasterized(np.size(each.get_xdata()) > 300)
    return figure


@styled
def trace(fit: Fit, names: Sequence[str] | str | None = None) -> Figure:
    """Each chain's draws in order. Healthy: overlapping, level bands."""
    chosen = _chosen(_require_posterior(fit), names)
    groups = {"posterior": _dataset(list(chosen.values()))}
    figure = _panel_each(
        "trace", groups, list(chosen), visuals={"trace": {"width": 0.4, "alpha": 0.7}}
    )
    figure.supxlabel("draw", fontsize=9)
    return figure


@styled
def rank(fit: Fit, names: Sequence[str] | str | None = None) -> Figure:
    """Each chain's ranks among all the draws, less uniform. Healthy: all close to zero."""
    chosen = _chosen(_require_posterior(fit), names)
    thinned = [each[:, :: -(-each.shape[1] // _RANKED_DRAWS)] for each in chosen.values()]
    figure = _panel_each("rank", {"posterior": _dataset(thinned)}, list(chosen))
    figure.supxlabel("rank among all the draws, as a share", fontsize=9)
    return figure


@styled
def prior_posterior(fit: Fit, names: Sequence[str] | str | None = None) -> Figure:
    """Each parameter's prior beside its posterior, as cumulative distributions."""
    fit = _require_posterior(fit)
    chosen = _chosen(fit, names)
    model = Model.of(fit)
    drawn = model.prior_predictive(1000, seed=0).draws
    sites = {str(name).replace(SLASH, "/"): each.to_numpy() for name, each in drawn.items()}
    curves = [sites[effects_site(term.label)] for term in fit.design.encoder.smooths]
    sites["beta"] = np.concatenate([sites["beta"], *curves], axis=2)
    labels, values = convergence.by_parameter(
        {name: each for name, each in sites.items() if name in fit.reported}, fit.kept_names
    )
    prior = [values[labels.index(name)] for name in chosen]
    posterior = [
        np.resize(each.ravel()[:: max(each.size // 1000, 1)], (1, 1000)) for each in chosen.values()
    ]
    limits = [
        (min(np.quantile(a, 0.08), b.min()), max(np.quantile(a, 0.92), b.max()))
        for a, b in zip(prior, posterior, strict=True)
    ]
    # A heavy-tailed prior would otherwise stretch ArviZ's grid over nothing.
    prior = [
        each.clip(low - 0.1 * (high - low), high + 0.1 * (high - low))
        for each, (low, high) in zip(prior, limits, strict=True)
    ]
    groups = {"prior": _dataset(prior), "posterior": _dataset(posterior)}
    figure = _panel_each("prior_posterior", groups, list(chosen), kind="ecdf", color=[GREY, BLUE])
    for axes, (low, high) in zip(figure.axes, limits, strict=False):
        axes.set_xlim(low - 0.05 * (high - low), high + 0.05 * (high - low))
    legend(figure, [Line2D([], [], color=each) for each in (GREY, BLUE)], ["prior", "posterior"])
    return figure


def _predictive(simulated: np.ndarray, observed: np.ndarray, outcome: object) -> Figure:
    """`simulated` is (replicates, rows)."""
    low, high = np.quantile(simulated, [0.01, 0.99])
    low, high = min(low, observed.min()), max(high, observed.max())
    margin = 0.15 * (high - low)
    replicates = xr.Dataset(
        {
            "y": (
                ("chain", "draw", "row"),
                simulated.clip(low - 2 * margin, high + 2 * margin)[None],
            )
        },
        {"chain": [0], "draw": range(len(simulated))},
    )
    groups = {
        "posterior_predictive": replicates,
        "observed_data": xr.Dataset({"y": ("row", observed)}),
    }
    visuals = {
        "predictive_dist": {"color": SKY, "alpha": 0.5, "width": 0.7},
        "observed_dist": {"color": INK},
        "title": False,
        "remove_axis": False,
    }
    figure = through_arviz.draw(
        "ppc_dist", groups, SIZE, kind="ecdf", num_samples=len(simulated), visuals=visuals
    )
    figure.axes[0].set(
        xlabel=text(outcome), ylabel="share of rows below", xlim=(low - margin, high + margin)
    )
    figure.axes[0].locator_params(axis="x", nbins=5)
    for each in figure.axes[0].lines:
        each.set_rasterized(True)
    legend(figure, [Line2D([], [], color=each) for each in (INK, SKY)], ["observed", "simulated"])
    return figure


@styled
def posterior_predictive(fit: Fit) -> Figure:
    """The outcome's distribution among data sets simulated from the fit. Healthy: one of them."""
    require_fit(fit).family.require_outcomes("simulated data sets")
    found, rng = residuals_of(fit), np.random.default_rng(0)
    chosen = rng.permutation(len(found.rows))[:_PREDICTED_ROWS]
    block = found.block.take(chosen)._replace(earlier=None)
    rows = Inputs.of(block, fit.kept)
    if series := fit.design.series:  # whole new paths: one step from the data would echo it
        draws = fit.require_draws("predictive draws").thinned(_REPLICATES)
        scores = series.links(found.rows.take(chosen)).paths(rng, np.asarray(draws.rho))
        linear, weights = draws.at(rows, rng)
        simulated = (linear + draws.parameters["sigma"] / np.sqrt(weights) * scores).T
    else:
        simulated = fit.predictive(rows).simulate(rng, _REPLICATES)
    label = fit.design.formula.outcome.label
    if fit.family.predicts == "count" and block.y.max() > 30 * (1 + np.median(block.y)):
        return _predictive(np.log10(1 + simulated), np.log10(1 + block.y), f"log10(1 + {label})")
    return _predictive(
        simulated, block.y, "share of successes" if fit.design.formula.counts else label
    )


@styled
def prior_predictive(simulated: PriorPredictive | Model) -> Figure:
    """The outcome among data sets simulated from a prior. Healthy: wider, but not absurd."""
    if isinstance(simulated, Model):
        simulated.family.require_outcomes("simulated data sets")
        simulated = simulated.prior_predictive(_REPLICATES, seed=0)
    if not isinstance(simulated, PriorPredictive):
        raise ProbregError("This plot needs a model, or the result of `model.prior_predictive()`.")
    return _predictive(
        simulated.y.to_numpy().T[:_REPLICATES],
        simulated.observed.to_numpy(),
        simulated.observed.name,
    )


@styled
def loo_pit(fit: Fit) -> Figure:
    """Where rows fall in their left-out predictions, less uniform. Healthy: close to zero."""
    require_fit(fit).family.require_outcomes("left-out distributions")
    pit = leave_one_out.loo_pit(fit)
    if np.isnan(pit).mean() > 0.1:
        raise ProbregError(
            "Too few rows can be reliably predicted from the others. Use"
            " `plot.posterior_predictive`."
        )
    groups = {"loo_pit": xr.Dataset({"y": ("row", pit[~np.isnan(pit)])})}
    figure = through_arviz.draw(
        "ecdf_pit",
        groups,
        SIZE,
        group="loo_pit",
        sample_dims=["row"],
        visuals={"title": False, "remove_axis": False},
    )
    figure.axes[0].set(
        xlabel="place in the left-out prediction (LOO-PIT)", ylabel="share below, less uniform"
    )
    return figure
