"""How one fit's model and errors differ from another's, in words."""

from collections.abc import Iterator, Mapping

from probreg.comparison.kinds import errors_of, likelihood_of, noise_of
from probreg.comparison.names import quoted
from probreg.design.design import Design
from probreg.fits import Fit, Mode
from probreg.support.errors import listing


def of_models(fits: Mapping[str, Fit]) -> Iterator[str]:
    """A sentence for each model but the first fit's."""
    first_name, first = next(iter(fits.items()))
    seen = set()
    for name, fit in fits.items():
        key = fit.design.formula.text, fit.family, noise_of(fit), errors_of(fit)
        changes = [*_of_the_mean(fit, first), *_of_the_noise(fit, first)]
        if changes and key not in seen:
            yield (
                f"Unlike {quoted(first_name)}, the fit {quoted(name)} {'; '.join(changes)}."
                + _independence({first_name: first, name: fit})
            )
        seen.add(key)


def _bars(design: Design) -> dict[str, list[str]]:
    """By grouping, each set of correlated effects as a bar."""
    found: dict[str, list[str]] = {}
    for coder in design.groups:
        for block in coder.blocks:
            names = coder.names[block]
            names = ["1", *names[1:]] if names[0] == "Intercept" else ["0", *names]
            found.setdefault(coder.label, []).append(f"({' + '.join(names)} | {coder.label})")
    return found


def _only_in(design: Design, other: Design) -> list[str]:
    """The terms, and the bars of whole groupings, that the other lacks."""
    theirs, grouped = {term.label for term in other.encoder.terms}, _bars(other)
    terms = dict.fromkeys(term.label for term in design.encoder.terms if term.label not in theirs)
    bars = (bar for label, own in _bars(design).items() if label not in grouped for bar in own)
    return [*terms, *bars]


def _of_the_mean(fit: Fit, first: Fit) -> Iterator[str]:
    if (outcome := fit.design.formula.outcome.label) != first.design.formula.outcome.label:
        yield f"has the outcome {outcome}"
    if added := _only_in(fit.design, first.design):
        yield f"adds {listing(added, 4)}"
    if removed := _only_in(first.design, fit.design):
        yield f"leaves out {listing(removed, 4)}"
    theirs = _bars(first.design)
    for label, ours in _bars(fit.design).items():
        if {*ours} != {*theirs.get(label, ours)}:
            yield f"has {' + '.join(ours)} in place of {' + '.join(theirs[label])}"


def _of_the_noise(fit: Fit, first: Fit) -> Iterator[str]:
    family, ours, theirs = fit.family, fit.design.formula, first.design.formula
    if family.quantile != first.family.quantile:
        own, other = (each.label if each.quantile else "mean" for each in (family, first.family))
        yield f"is of the {own} and not the {other}, so it answers another question"
    elif family != first.family and family.effect:
        yield f"assumes {family.label} noise, {family.effect}"
    elif family != first.family and family.is_additive and first.family.is_linked:
        yield f"assumes {family.label} noise"
    elif family != first.family:
        yield f"has the distribution {family.describe('X beta', None)}"
    sigmas = (({*labels} - {"rho"}, offsets) for labels, offsets, _ in map(noise_of, (fit, first)))
    if next(sigmas) != next(sigmas):
        yield f"has log(sigma) {ours.sigma.text}" if ours.sigma else "has one sigma for all rows"
    if ours.correlation != theirs.correlation:
        own = f"has noise that is correlated by {ours.correlation}"
        yield own if ours.correlation else "has no serial correlation"
    if errors_of(fit) != errors_of(first):
        yield f"has {errors_of(fit) or 'errors that rest on the model'}"


def _relation(fit: Fit) -> str:
    """What would relate the rows, of the kinds that its model has."""
    if fit.design.groups:
        labels = listing(each.label for each in fit.design.groups)
        return f"those with the same {labels} share an effect"
    return "noise persists from row to row" if fit.design.series else ""


def _independence(pair: Mapping[str, Fit]) -> str:
    """A sentence to append, if only one of two fits allows for related rows."""
    plain = [n for n, fit in pair.items() if not (_relation(fit) or fit.design.formula.cluster)]
    relation = "".join(map(_relation, pair.values()))
    if len(plain) != 1 or not relation:
        return ""
    return (
        f" The standard errors of {quoted(plain[0])} take the rows as independent, which they"
        f" aren't if {relation}."
    )


def of_errors(fits: Mapping[str, Fit]) -> Iterator[str]:
    """For each sandwich, how far the errors of a plain fit of its model are from its own."""
    for name, fit in fits.items():
        twins = [
            other
            for other, each in fits.items()
            if likelihood_of(each) == likelihood_of(fit)
            and not (errors_of(each) or isinstance(each, Mode))
        ]
        if not (errors_of(fit) and twins):
            continue
        ratios = (fits[twins[0]].moments()["sd"] / fit.moments()["sd"]).dropna()
        slopes = ratios.drop("Intercept", errors="ignore")
        if (ratios := slopes if len(slopes) else ratios).empty:
            continue
        worst, cluster = (ratios + 1 / ratios).idxmax(), fit.design.formula.cluster
        assumed = "unrelated rows" if cluster else "noise of one size"
        yield (
            f"The intervals of {listing(map(quoted, twins))} assume {assumed}, and those of"
            f" {quoted(name)}, with {errors_of(fit)}, don't: for {worst}, the standard error in"
            f" {quoted(twins[0])} is {ratios[worst]:.2f} times that in {quoted(name)}."
        )
