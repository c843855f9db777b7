"""How often a yes or a count occurs, beside how often the fit expects it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probreg.checks.residuals import Residuals, residuals_of
from probreg.fits import Fit
from probreg.fits.base import require_fit
from probreg.fits.leverage import ALONE
from probreg.plot.style import BLUE, GREY, ORANGE, SKY, legend, panel, styled
from probreg.plot.ticks import short
from probreg.support import arguments
from probreg.support.errors import ProbregError

_LEAST_TRIALS, _MOST_BARS, _SINGLE_COUNTS = 20, 24, 6


def equal_bins(x: np.ndarray, trials: np.ndarray, most: int) -> np.ndarray:
    """Each row's bin. They hold about equally many trials, and equal values stay together."""
    values, which = np.unique(x, return_inverse=True)
    count, sizes = np.clip(trials.sum() // _LEAST_TRIALS, 2, most), np.bincount(which, trials)
    if len(values) <= count:
        return which
    places = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    return np.unique((places * count).astype(int), return_inverse=True)[1][which]


def bin_means(which: np.ndarray, trials: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    return [np.bincount(which, trials * each) / np.bincount(which, trials) for each in columns]


def _chance_range(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(2, bins): where a sum of yes-or-no trials falls 95 times in 100, taken as a binomial."""
    from scipy.stats import binom

    mean = mean.clip(1e-12)
    trials = np.ceil(mean / (1 - variance / mean).clip(1e-6, 1) - 1e-9).clip(1)
    return binom.ppf([[0.025], [0.975]], trials, (mean / trials).clip(max=1))


def left_out_means(found: Residuals) -> np.ndarray:
    """Each row's mean after one Newton step from the fit to the fit without that row."""
    outcomes, leverage = found.fit.point.outcomes, found.table["leverage"].to_numpy()
    score, _, information = outcomes.slopes(found.block.y, found.linear)  # type: ignore[attr-defined]
    own = leverage / np.where(leverage < ALONE, 1 - leverage, np.inf)
    linear = found.linear - own * score / information.clip(1e-12)
    return outcomes.mean(linear, found.block.weights)


def _residuals(fit: Fit, predicts: str, refusal: str) -> Residuals:
    if not (require_fit(fit).family.is_linked and fit.family.predicts == predicts):
        raise ProbregError(
            f"{refusal}, and this fit's family is {fit.family.label}. Use "
            "`plot.posterior_predictive`."
        )
    return residuals_of(fit)


@styled
def calibration(fit: Fit, bins: int = 10) -> Figure:
    """The observed frequency against the predicted probability, in bins of equally many trials.

    Each row's probability is its left-out one, to first order, so that overfitting shows. Healthy:
    nearly every point is within its bar, which holds 95% of a calibrated fit's frequencies.
    """
    found = _residuals(fit, "probability", "A calibration plot is for a Bernoulli or binomial fit")
    p, trials, fitted = left_out_means(found), found.block.weights, found.table["fitted"].to_numpy()
    # Leaving out a success lowers its probability, which would sort equal rows by their outcome.
    is_coarse = len(np.unique(fitted.round(9))) <= 3 * arguments.whole_number("bins", bins)
    p = fitted if is_coarse and not fit.design.groups else p
    which = equal_bins(p.round(9), trials, bins)
    predicted, observed, spread = bin_means(which, trials, p, found.block.y, p * (1 - p))
    total = np.bincount(which, trials)
    kind = "fitted" if p is fitted else "left-out"
    figure, axes = panel(f"{kind} probability", "observed frequency", found.sample_note)
    ends = _chance_range(predicted * total, spread * total) / total
    handles = [
        *axes.plot(predicted, observed, "o", color=BLUE, ms=4, zorder=3),
        axes.vlines(predicted, *ends, color=GREY, alpha=0.35, lw=5),
    ]
    axes.axline((predicted[0], predicted[0]), slope=1, color=GREY, lw=0.8)
    legend(figure, handles, ["observed", "95% range if calibrated"])
    return figure


def _starts(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The least count of each bar. Along a long tail the bars take in ever more counts."""
    both = np.concatenate([y, mean])
    low, high = int(both.min()), int(max(y.max(), np.quantile(mean, 0.99))) + 1
    if high - low <= _MOST_BARS:
        starts = np.arange(max(low - 1, 0), high + 1)
    elif high < 8 * low:
        starts = np.arange(low, high, -((low - high) // _MOST_BARS))
    else:
        rungs = np.outer(10.0 ** np.arange(19), [1, 2, 3, 5, 7] if high < 2000 else [1, 3]).ravel()
        starts = np.union1d(np.arange(_SINGLE_COUNTS), rungs)
        starts = starts[max(np.searchsorted(starts, low, "right") - 1, 0) :]
        starts = starts[starts < high]
    return starts.astype(float)


def _name_bars(axes: Axes, starts: np.ndarray) -> None:
    names = [short(each) for each in starts]
    step = -(-len(names) * (max(map(len, names)) + 1) // 42)
    axes.set_xticks(range(0, len(names), step), names[::step], fontsize=8)


@styled
def rootogram(fit: Fit) -> Figure:
    """How many rows have each count, and how many the fit expects, on a square-root scale.

    Counts share a bar where there are many, and the end bars take in all beyond them. Healthy:
    nearly every bar ends within the range in which it would 95 times in 100.
    """
    found = _residuals(fit, "count", "A rootogram is for a Poisson or negative binomial fit")
    y, starts = found.block.y, _starts(found.block.y, found.table["fitted"].to_numpy())
    at = found.linear[:, None], found.block.weights[:, None]
    below = [fit.point.outcomes.above(0 * at[0] + each - 1, *at)[:, 0] for each in starts[1:]]
    chances = -np.diff([1 + 0 * y, *below, 0 * y], axis=0).clip(max=0)
    expected, places = chances.sum(axis=1), np.arange(len(starts))
    observed = np.bincount(starts[1:].searchsorted(y, "right"), minlength=len(starts))
    label = fit.design.formula.outcome.label
    label += ", from this count up to the next bar's" * bool((np.diff(starts) > 1).any())
    figure, axes = panel(label, "rows, on a square-root scale", found.sample_note)
    ends = _chance_range(expected, (chances * (1 - chances)).sum(axis=1))
    bars = axes.bar(places, observed, 0.85, color=SKY)
    axes.vlines(places, *ends, color=ORANGE, lw=1)
    dots = axes.plot(places, expected, "o-", color=ORANGE, ms=3, lw=0.6)
    top = 1.08 * max(observed.max(), ends.max())
    axes.set_yscale("function", functions=(lambda x: np.sqrt(np.maximum(x, 0)), np.square))
    axes.set_ylim(0, top)
    roots = np.asarray(MaxNLocator(6, integer=True).tick_values(0, top**0.5))
    axes.set_yticks(roots[roots**2 <= top] ** 2)
    _name_bars(axes, starts)
    legend(figure, [bars, *dots], ["observed", "expected, with 95% range"])
    return figure
