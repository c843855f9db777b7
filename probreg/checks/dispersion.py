"""Do counts vary as much as their family says, and are as many of them zero?

Each row is set against its prediction from the other rows, and outcomes simulated from those
predictions say what chance allows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from probreg.checks.change import Change
from probreg.checks.finding import ALPHA, Finding, p_clause
from probreg.checks.normality import ROW_EFFECTS, has_row_effects
from probreg.checks.residuals import LEAST_DF, Residuals
from probreg.fits import MLE, Fit
from probreg.fits.leverage import ALONE
from probreg.fits.working import is_yes_or_no, normal_nodes

LEAST_RATIO = 1.2  # of the variances
LEAST_ZEROS = 0.02  # the excess, as a share of the rows
_MOST_SQUARE = 16  # that one row adds to the test, since an outlier is for `influence`
_CELLS, _SIMULATIONS, _PROBE = 250_000, (100, 1000), 1e-3
_MOST_LINEAR = 40


def applies(fit: Fit) -> bool:
    is_counted = fit.family.is_linked and fit.family.predicts != "mean"
    return is_counted and not is_yes_or_no(fit)


@dataclass(frozen=True, eq=False)
class _Counts:
    """As columns. A left-out linear predictor is normal, with the mean `centre` and this `sd`."""

    fit: Fit
    y: np.ndarray
    trials: np.ndarray
    centre: np.ndarray
    sd: np.ndarray
    information: np.ndarray
    leverage: np.ndarray

    @classmethod
    def of(cls, residuals: Residuals) -> "_Counts":
        block, working, leverage = residuals.block, residuals.working, residuals.reach.leverage
        centre, variance = working.left_out(leverage)
        # Where the others say almost nothing of a row, a normal is a poor account of it.
        usable = (leverage < ALONE) & (variance < 9)
        if residuals.fit.family.predicts == "probability":
            usable &= block.weights > 1
        columns = block.y, block.weights, centre, variance**0.5, working.weights, leverage
        # Sorted, so that the simulations don't depend on the order of the rows.
        keys: tuple[np.ndarray, ...] = block.y, block.weights, centre.astype(np.float32)
        order: np.ndarray = np.lexsort(keys)
        chosen = order[usable[order]]
        found: list[np.ndarray] = [each[chosen, None] for each in columns]
        return cls(residuals.fit, *found)

    @cached_property
    def moments(self) -> tuple[np.ndarray, ...]:
        """The mean, the variance and the chance of zero."""
        (scores, shares), outcomes = normal_nodes(self.leverage), self.fit.point.outcomes
        linear = (self.centre + self.sd * scores).clip(max=_MOST_LINEAR)
        means, shares = outcomes.mean(linear, self.trials), shares[:, None]
        noise = outcomes.variance(means) / self.trials  # type: ignore[attr-defined]
        zero = np.exp(outcomes.log_density(0 * self.y, linear, self.trials)) @ shares
        mean = means @ shares
        return mean, ((noise + (means - mean) ** 2) @ shares).clip(1e-300), zero

    @cached_property
    def outcomes(self) -> np.ndarray:
        """The observed ones, and then simulated ones."""
        rng, count = np.random.default_rng(0), np.clip(_CELLS // len(self.y), *_SIMULATIONS)
        linear = self.centre + self.sd * rng.standard_normal((len(self.y), count))
        simulated = self.fit.point.outcomes.simulate(
            rng, linear.clip(max=_MOST_LINEAR), self.trials
        )
        return np.hstack([self.y, simulated])

    @cached_property
    def _fitted_totals(self) -> np.ndarray:
        """Like those that fitting holds at zero: the scores of the intercept and of theta."""
        family, point, y = self.fit.family, self.fit.point, self.outcomes
        mean, variance, _ = self.moments
        limit = _MOST_SQUARE**0.5
        pearson = ((y - mean) / variance**0.5).clip(-limit, limit)
        found = [(self.information * (1 - self.leverage)) ** 0.5 * pearson]
        for name, value in point.parameters.items():
            ahead, behind = (
                family.outcomes({name: value * np.exp(step)}).log_density(
                    y, self.centre, self.trials
                )
                for step in (_PROBE, -_PROBE)
            )
            # At a huge theta there is nothing left to fit, and this is only rounding.
            found += [(ahead - behind) / _PROBE] * bool(value.item() < 100 * mean.max())
        return np.array([each - each[:, 1:].mean(axis=1, keepdims=True) for each in found])

    def chance_above(self, values: np.ndarray) -> float:
        """Of the first column's total, given the totals that were fitted, from three moments."""
        fitted = self._fitted_totals.reshape(-1, values.size)
        values = values - values[:, 1:].mean(axis=1, keepdims=True)
        simulated = self._fitted_totals[..., 1:].reshape(len(fitted), -1)
        slopes = np.linalg.lstsq(simulated @ simulated.T, simulated @ values[:, 1:].ravel())[0]
        left = values - (slopes @ fitted).reshape(values.shape)
        squares = left[:, 1:] ** 2
        # The added part keeps a total that chance never moved from being called impossible.
        variance = squares.mean(axis=1).sum() * (1 + 1 / squares.shape[1]) + 0.25
        skew = max((squares * left[:, 1:]).mean(axis=1).sum() / variance**1.5, 1e-3)
        shape, z = 4 / skew**2, left[:, 0].sum() / variance**0.5
        return float(special.gammaincc(shape, max(shape + z * shape**0.5, 0)))

    @property
    def importance(self) -> np.ndarray:
        """Each row's weight: one whose count is nearly always zero says little of the variance."""
        return self.information / (1 + self.information)

    def spread_explains_zeros(self) -> bool:
        """Whether a negative binomial or beta-binomial with these counts' variance has as many."""
        mean, variance, _ = self.moments
        is_binomial = self.fit.family.predicts == "probability"
        plain = (mean * (1 - mean) / self.trials if is_binomial else mean).clip(1e-300)
        unit = plain * (self.trials - 1) if is_binomial else mean**2
        weights = self.importance / (variance + unit / 4)
        extra = np.sum(weights * ((self.y - mean) ** 2 - variance)) / np.sum(weights * unit)
        size = 1 / ((variance - plain) / unit.clip(1e-300) + extra).clip(1e-6, 1e6)
        if is_binomial:
            a, b = ((each * (size - 1)).clip(1e-9) for each in (mean, 1 - mean))
            zero = np.exp(special.betaln(a, b + self.trials) - special.betaln(a, b))
        else:
            zero = (1 + mean / size) ** -size
        chance = 2 * np.sum(zero * (1 - zero)) ** 0.5
        return bool(np.sum((self.y == 0) - zero) < max(chance, LEAST_ZEROS * len(zero)))


def check(residuals: Residuals) -> Finding:
    counts, fit = _Counts.of(residuals), residuals.fit
    if len(counts.y) < 2 * LEAST_DF:
        return Finding.skipped("Too few counts can be predicted from the others.")
    mean, variance, zero = counts.moments
    squares = (counts.outcomes - mean) ** 2 / variance
    ratio = float(np.average(squares[:, :1], weights=counts.importance))
    is_over = ratio > 1
    limit = LEAST_RATIO if is_over else 1 / LEAST_RATIO
    capped = counts.importance * squares.clip(max=_MOST_SQUARE)
    p = 3 * counts.chance_above(capped if is_over else -capped)
    p_zeros = 3 * counts.chance_above(1.0 * (counts.outcomes == 0))
    seen, expected = int((counts.y == 0).sum()), zero.sum()
    has_zeros = p_zeros < ALPHA and seen - expected > LEAST_ZEROS * len(zero)
    is_amiss = p < ALPHA and max(ratio, 1 / max(ratio, 1e-9)) > LEAST_RATIO
    if is_fitted := has_row_effects(fit):
        ratio, limit, is_amiss = np.nan, np.nan, False

    family = f"the {fit.family.label} family"
    spread = (
        f"their variance is {ratio:,.{2 if ratio < 10 else 0}f} times what {family} allows "
        f"({p_clause(p)}; limits {limit:.2f} and p = {ALPHA})"
    )
    zeros = f"{seen:,} of {len(zero):,} {'is' if seen == 1 else 'are'} zero"
    zeros += f", where it expects {expected:,.0f}"
    if not is_amiss and not has_zeros:
        message = f"The counts aren't clearly over- or underdispersed: {spread}"
        if is_fitted:
            message = "Each row's own effect fits the dispersion, so only the zeros were tested"
        return Finding.ok(ratio, limit, message + f", and {zeros}" * bool(seen) + ".")
    is_poisson = fit.family.predicts == "count" and not fit.family.parameters
    changes = [Change(family="negative_binomial")] * (is_poisson and is_over)
    is_allowed_for = "dispersion" in fit.errors_allow_for
    intervals = "intervals for new rows" if is_allowed_for else "the intervals"
    allowed = " The coefficients' errors allow for that." * is_allowed_for
    if has_zeros and not (is_amiss and is_over and counts.spread_explains_zeros()):
        message = (
            f"There are excess zeros for {family}: {zeros} ({p_clause(p_zeros)}), so predicted "
            f"chances of zero are too low, and {intervals} may be off.{allowed}"
        )
        repair = (
            "Add a predictor for the rows that can only be zero, or leave them out; or model "
            'whether a count is zero with `family="bernoulli"`.'
        )
        return Finding.warning(ratio, limit, message, repair, changes)
    kind, width = ("over", "narrow") if is_over else ("under", "wide")
    message = f"The counts are {kind}dispersed, so {intervals} are too {width}: {spread}"
    message += f", and {zeros}" * bool(has_zeros) + f".{allowed}"
    return Finding.warning(ratio, limit, message, _repair(fit, is_over), changes)


def _repair(fit: Fit, is_over: bool) -> str:
    is_binomial, repairs = fit.family.predicts == "probability", []
    if not is_over:
        repairs += ['`family="binomial"`, if each count has an upper limit'] * (not is_binomial)
    elif not is_binomial and not fit.family.parameters:
        repairs.append('`family="negative_binomial"`')
    else:
        repairs.append(ROW_EFFECTS)
    if is_over:
        repairs.append("a missing term or grouping")
    if isinstance(fit, MLE) and not fit.design.formula.is_mixed and not fit.errors_allow_for:
        repairs.append(
            '`mle(cov="HC3")` for errors that allow for it (`cluster=` if rows are related)'
        )
    return f"Try {', or '.join(repairs or ['checking whether the counts were capped or rounded'])}."
