"""The report's figures, each with what it shows and what healthy looks like."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from probreg import plot
from probreg.checks import Diagnosis
from probreg.checks.residuals import residuals_of
from probreg.comparison.answers import Answers
from probreg.comparison.crossing import ladders
from probreg.comparison.names import all_quoted, quoted
from probreg.fits import Fit, Posterior
from probreg.fits.bayesian import BayesianFit, sigma_reflects_lam
from probreg.fits.working import is_yes_or_no
from probreg.model import Model
from probreg.plot.effects import draw_answers
from probreg.plot.groups import varying_input
from probreg.plot.subjects import numeric_inputs
from probreg.reporting.images import data_url
from probreg.support.errors import ProbregError

_MOST_PATH_CELLS = 2e7
_FIRST_SCREEN = 3.4  # inches that the focus's picture may take


class Shown(NamedTuple):
    source: str
    title: str
    caption: str
    alt: str
    check: str  # the one whose failure it would show, if any


def _show(
    title: str, caption: str, draw: Callable, *arguments: object, check: str = ""
) -> Iterator[Shown]:
    try:
        figure = draw(*arguments)
    except ProbregError:  # this plot doesn't apply to this fit
        return
    axes = figure.axes[0]
    alt = f"Chart: {title}." + (
        f" {axes.get_ylabel()} against {axes.get_xlabel()}."
        if axes.get_ylabel() and axes.get_xlabel()
        else ""
    )
    if any(label.endswith(", adjusted") for label in (axes.get_ylabel(), figure.get_supylabel())):
        caption += (
            " Adjusted: each point is the line plus that row's residual, which takes out what the"
            " other inputs account for."
        )
    yield Shown(data_url(figure), title, caption, alt, check)


def effect(answers: Answers) -> Iterator[Shown]:
    caption = "Estimates and 95% intervals. The grey line is no difference."
    return _show(f"The effect of {answers.focus}", caption, draw_answers, answers, _FIRST_SCREEN)


def _input_to_draw(fit: Fit, focus: str | None) -> str | None:
    """The focus if it is a number, or else the first of the numeric inputs."""
    inputs = numeric_inputs(fit) if fit.design.source is not None else []
    return focus if focus in inputs else next(iter(inputs), None)


def relationships(fit: Fit, focus: str | None) -> Iterator[Shown]:
    if (var := _input_to_draw(fit, focus)) is None:
        return
    terms = [term for term in fit.design.encoder.terms if var in term.inputs]
    bands = (
        " The dark band is the 95% interval of the mean"
        + (", and any light band that of a new row." if fit.family.is_additive else ".")
        if fit.has_intervals
        else ""
    )
    if quantile := fit.family.quantile:
        bands = f" The band is the 95% interval of the {fit.family.label}." * bool(bands)
    # The points are the line plus residuals, and the bands rest on sigma.
    if not sigma_reflects_lam(fit):
        caption = "Healthy: the line runs through the middle of its points."
        if quantile:
            caption = (
                f"Healthy: about {100 * quantile:g}% of the points are below the line throughout."
            )
        elif fit.design.series:
            caption = "The noise persists, so points may stay on one side of the line for a while."
        elif is_yes_or_no(fit):
            caption = (
                "The rows lie along the edges. Larger dots are their shares in bins, adjusted for"
                " any other inputs. Healthy: the dots scatter about the line."
            )
        elif not fit.family.is_additive:
            caption = "The points are as observed; the line averages over any other predictors."
        caption = residuals_of(fit).obstacle or caption
        if fit.design.groups and fit.family.is_linked:
            caption += " It is averaged over the groups."
        elif fit.design.groups:
            caption += " The line and bands are a typical group's, whose effects are zero."
        yield from _show(f"The fit along {var}", caption + bands, plot.line, fit, var)
    partners = [name for term in terms for name in term.inputs if name != var]
    if partners or sum(term.width for term in terms) > 1:
        along = partners[0] if partners else var
        caption = (
            "With its 95% interval. Healthy: it changes by more than the interval's width;"
            " otherwise one slope would do."
        )
        title = f"The slope of {var} as {along} changes"
        if fit.family.is_linked:  # on the outcome's scale, even one slope would bend
            title += f", on the {fit.family.link} scale"
        sloped = fit.on_link if fit.family.is_linked else fit
        yield from _show(title, caption, plot.slope, sloped, var, along)
    is_related = fit.design.series or fit.design.formula.cluster  # which the bars would ignore
    if fit.nobs >= 100 and not (residuals_of(fit).obstacle or is_related):
        caption = (
            "The outcome's mean between quantiles, ± two standard errors. Healthy: the fitted"
            " mean crosses nearly every bar."
        )
        yield from _show(f"Means along {var}", caption, plot.binned_means, fit, var)


def fan(fits: dict[str, Fit], focus: str | None) -> Iterator[Shown]:
    for ladder in ladders(fits)[:1]:
        if (var := _input_to_draw(next(iter(ladder.values())), focus)) is not None:
            caption = (
                "Each with its 95% interval. Lines that spread apart mean that the outcome varies"
                " more there. Healthy: they don't cross."
            )
            yield from _show(f"The quantiles along {var}", caption, plot.fan, ladder, var)


def forecast(fit: Fit) -> Iterator[Shown]:
    caption = (
        "It starts from the last row and returns to the line as the noise fades. The band is the"
        " 95% interval of a new outcome, if the model goes on holding."
    )
    return _show("A forecast", caption, plot.forecast, fit)


def groups(fit: Fit, at: int) -> Iterator[Shown]:
    name = fit.design.groups[at].label
    caption = (
        "Each level's difference from the typical group, with its 95% interval. Healthy: the"
        " levels tail off gradually, with none far from the rest."
    )
    yield from _show(f"The effects of {name}", caption, plot.group_effects, fit, name)
    caption = (
        "No pooling fits each group alone, where its rows allow that, and complete pooling fits"
        " them all as one. The model's partial pooling draws each group towards the typical one,"
        " the more so the less its own rows say."
    )
    if varying_input(fit, at) is None and len(fit.design.groups[at].levels) < fit.nobs:
        caption += " Groups of the same size are spread out a little."
    yield from _show(f"Pooling across {name}", caption, plot.pooling, fit, name)


def regression_to_the_mean(fits: dict[str, Fit]) -> Iterator[Shown]:
    """For the first fit that is a plain line in one column. With groups, one line misleads."""
    if any(fit.design.groups for fit in fits.values()):
        return iter(())
    for fit in fits.values():
        formula = fit.design.formula
        plain = fit.design.names == ["Intercept", *formula.inputs] and len(formula.inputs) == 1
        plain = plain and not (formula.models_noise or fit.family.quantile)
        if plain and fit.family.is_additive and fit.design.source is not None:
            caption = (
                "The SD line matches a step of one standard deviation in each. Healthy: the "
                "regression line is the flatter, as extreme inputs go with less extreme outcomes."
            )
            return _show("Regression to the mean", caption, plot.sd_line, fit)
    return iter(())


def forest(fits: dict[str, Fit], lead: Fit) -> Iterator[Shown]:
    """Of the fits whose slopes are in the lead's units."""
    units = lead.design.formula.outcome.label, lead.family.link
    alike = {
        name: fit
        for name, fit in fits.items()
        if (fit.design.formula.outcome.label, fit.family.link) == units
    }
    caption = (
        "Each slope times its column's standard deviation, with 50% and 95% intervals; a mode has "
        "none. A coefficient of an interaction, a curve or a level isn't its input's whole effect. "
        "Healthy: fits of one formula overlap, unless a prior is meant to shrink."
    )
    if len({fit.family.quantile for fit in alike.values()}) > 1:
        caption += " Those of different quantiles, or of a quantile and the mean, needn't."
    if others := [name for name in fits if name not in alike]:
        caption += f" Left out, being on another scale: {all_quoted(others)}."
    return _show("The slopes, side by side", caption, plot.forest, alike)


def _predictions_vary(fit: Fit) -> bool:
    """Not with a group for each row and no terms: leaving a row out alone would make a trend."""
    groups = fit.design.groups
    is_meta_analysis = bool(groups) and all(len(each.levels) == fit.nobs for each in groups)
    return bool(fit.design.formula.terms) or not is_meta_analysis


def _frequencies(name: str, fit: Fit) -> Iterator[Shown]:
    if fit.family.predicts == "probability" and _predictions_vary(fit):
        caption = "Rows are binned by probability. Healthy: nearly every dot is within its bar."
        check = "linearity" if is_yes_or_no(fit) else "dispersion"
        yield from _show(
            f"Calibration of {quoted(name)}", caption, plot.calibration, fit, check=check
        )
    caption = "Healthy: nearly every bar ends within its orange range, that of the zeros included."
    yield from _show(
        f"Rootogram of {quoted(name)}", caption, plot.rootogram, fit, check="dispersion"
    )


def basic_checks(name: str, fit: Fit) -> Iterator[Shown]:
    caption = "Healthy: an even band around zero, and a level orange trend."
    if fit.family.quantile:
        caption = f"Healthy: the orange trend, which is their {fit.family.label}, stays near zero."
    elif fit.design.series:
        caption = f"An innovation is the part that the row before doesn't predict. {caption}"
    elif fit.family.is_linked:
        caption = f"Quantile residuals are standard normal if the model is right. {caption}"
        yield from _frequencies(name, fit)
    if _predictions_vary(fit):
        title = f"Residuals of {quoted(name)}"
        yield from _show(title, caption, plot.residuals, fit, check="linearity")
    if is_yes_or_no(fit):  # one trial has no shape or spread of its own
        return
    what = "outcome" if fit.family.is_linked else "noise"
    caption = (
        f"Healthy: if the {what} is {fit.family.label}, all the points stay in the grey band 95"
        " times in 100."
    )
    yield from _show(f"QQ plot of {quoted(name)}", caption, plot.qq, fit, check="normality")


def further_checks(diagnosis: Diagnosis) -> Iterator[Shown]:
    fit, warned = diagnosis.fit, diagnosis.warnings
    if fit.family.describes_outcomes and _predictions_vary(fit) and not is_yes_or_no(fit):
        yield from _show(
            "Size of the residuals",
            "Healthy: a level trend. A slope means uneven noise.",
            plot.scale_location,
            fit,
            check="constant_variance",
        )
    has_dashes = fit.family.reduces and not fit.design.groups
    edge = "outside any dashed lines" if has_dashes else "far to the right"
    yield from _show(
        "Leverage",
        f"Rows to the right have unusual predictors. Healthy: none {edge}.",
        plot.leverage,
        fit,
        check="influence",
    )
    if "linearity" in warned:
        yield from _show(
            "Residuals by predictor",
            "Healthy: every trend is level. A bend shows where a curve is missing.",
            plot.residuals_by_predictor,
            fit,
            check="linearity",
        )
    if "independence" in warned:
        yield from _show(
            "Residuals in order" if fit.design.series else "Residuals in the table's order",
            "Healthy: no runs, waves or drift.",
            plot.residuals_in_order,
            fit,
            check="independence",
        )
    if isinstance(fit, Posterior):
        caption = (
            "The outcome's distribution among data sets simulated from the fit. Healthy: the dark"
            " line looks like one more light one."
        )
        if not is_yes_or_no(fit):  # any intercept gets the share of ones right
            yield from _show("Posterior predictive check", caption, plot.posterior_predictive, fit)
        if "calibration" in warned:
            yield from _show(
                "Calibration",
                "Where rows fall in their left-out predictions. Healthy: close to zero throughout.",
                plot.loo_pit,
                fit,
                check="calibration",
            )


def chains(name: str, fit: Posterior) -> Iterator[Shown]:
    return _show(
        f"Chains of {quoted(name)}",
        "Each colour is a chain. Healthy: overlapping, level bands with no drift.",
        plot.trace,
        fit,
    )


def priors(name: str, diagnosis: Diagnosis) -> Iterator[Shown]:
    if "prior_conflict" in diagnosis.warnings:
        caption = "Healthy: the posterior rises steeply somewhere within the prior's gentler rise."
        yield from _show(
            f"Prior and posterior of {quoted(name)}", caption, plot.prior_posterior, diagnosis.fit
        )


def path(fits: dict[str, Fit]) -> Iterator[Shown]:
    """One for each kind of learned penalty, where it is cheap."""
    learned = {
        type(fit.prior).__name__: fit
        for fit in fits.values()
        if isinstance(fit, BayesianFit) and fit.prior.is_penalty and not fit.prior.given_lam
    }
    for kind, fit in learned.items():
        if fit.nobs * len(fit.kept) <= _MOST_PATH_CELLS and len(fit.kept) <= 500:
            try:
                found = Model.of(fit).path()
            except ProbregError:  # it has none
                continue
            caption = (
                f"Slopes shrink as the penalty grows. The error is of predicting {found.predicts}."
                " Healthy: the learned penalty lies where that error is near its least."
            )
            yield from _show(f"The {kind.lower()} path", caption, plot.path, found)
