"""For each failed check, find the smallest change that mends it and predicts no worse."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from probreg.checks.diagnosis import diagnose, find
from probreg.checks.finding import Finding
from probreg.checks.grouping import alarming_labels
from probreg.checks.question import misses_the_mean
from probreg.design.design import Design
from probreg.design.held_out import HeldOut
from probreg.design.sources import InMemory
from probreg.fits import Fit, Mode
from probreg.fits.base import require_fit
from probreg.model import Model
from probreg.repair.results import Repair, Repairs
from probreg.repair.written import Written, table_of
from probreg.scoring.leave_one_out import SMALL_GAP, loo_of_groups, quiet_loo, total
from probreg.support import arguments
from probreg.support.errors import ProbregError, quietly
from probreg.support.formatting import number
from probreg.support.progress import OutOfTime, progress_bar, require_time, until

#: A fault in the mean or in the grouping also shows in later checks, so those are mended first.
ORDER = ("grouping", "linearity", "dispersion", "constant_variance", "independence", "normality")
_MOST_STEPS, _MOST_TOGETHER = 3, 4
_STILL_FAILS = "the check still fails"
_OTHER_QUESTION = "it follows the typical outcome, and no longer estimates the mean"
_NO_WORSE = -1.0  # in elpd, for which a repair may pay with its extra parameters

_Kept = tuple[Written, Repair]


class _Failed(NamedTuple):
    """A change that isn't kept: why, and what its check then found if that still fails."""

    written: Written
    why: str
    finding: Finding | None = None
    gain: tuple[float, float] = (np.nan, np.nan)

    @property
    def clear_gain(self) -> float:
        return self.gain[0] if self.gain[0] > max(2 * self.gain[1], SMALL_GAP) else 0

    def told(self, original: Finding) -> str:
        """With the advice that still holds."""
        change, (gain, se) = self.written.description, self.gain
        if not (self.finding and self.clear_gain):
            return f"{original.repair} One change was tried ({change}) and not kept: {self.why}."
        parts = (
            f"No change mends it, but one is a better start ({change}): it gains "
            f"{number(gain, se)} ± {number(se, se)} in elpd.",
            self.written.condition,
            f"After it, the check still finds this. {self.finding.message}",
        )
        return " ".join(filter(None, parts))


class _OtherRows(ProbregError):
    pass


def _unfitted(written: Written, error: ProbregError) -> _Failed:
    if isinstance(error, _OtherRows):
        return _Failed(written, str(error))
    # Any other error could quote a level of a column outside the formula.
    return _Failed(written, "it can't be fitted to these rows")


@dataclass(eq=False)
class _Search:
    """Changes are tried by maximum likelihood where that can stand in, and then refitted."""

    original: Fit
    table: object
    bar: tqdm
    longest: float = 0.0
    _fits: dict[tuple[str, bool], Fit | ProbregError] = field(default_factory=dict)

    def fit(self, written: Written, roughly: bool) -> Fit:
        key = written.code(), roughly and self.original.is_posterior
        if key not in self._fits:
            require_time(self.longest)
            began = monotonic()
            try:
                self._fits[key] = self._made(written, key[1])
            except ProbregError as error:
                self._fits[key] = error
            self.longest = max(self.longest, monotonic() - began)
            self.bar.set_postfix_str(written.description)
        if isinstance(found := self._fits[key], ProbregError):
            raise found
        return found

    def _made(self, written: Written, roughly: bool) -> Fit:
        model: Model = written.model(self.table)
        if model.design.n != self.original.nobs:
            raise _OtherRows("it would use other rows")
        if changed := _changed_column(self.original.design, model.design):
            raise _OtherRows(f"the table's {changed!r} has changed since the fit, so fit it again")
        if roughly:
            try:
                if not model.prior.shrinks:
                    return model.mle()
            except ProbregError:  # then only the posterior can tell
                pass
            return self.fit(written, False)
        found = written.fitted(model)
        return replace(found, assumptions=(*found.assumptions, f"made by {written.code()}"))

    def gain(self, fit: Fit) -> tuple[float, float]:
        """Over the rows, or the original's clusters, that both can score."""
        both, name = (fit, self.original), self.original.design.formula.cluster
        held = HeldOut.of(self.original.design, name) if name else None
        ours, theirs = (
            (loo_of_groups(each, held.on(each.design)) if held else quiet_loo(each)).pointwise
            for each in both
        )
        gains = ours.to_numpy() - theirs.to_numpy()
        return total(gains[~np.isnan(gains)]) if np.isfinite(gains).any() else (np.nan, np.nan)

    def mending(self, check: str, start: Written, finding: Finding) -> Iterator[Written | _Failed]:
        """The changes that mend the check, the smallest first; or why one doesn't."""
        for _ in range(_MOST_STEPS):
            tried = []
            for written in map(start.changed, finding.changes):
                try:
                    fit = self.fit(written, roughly=not check.startswith("prior"))
                except ProbregError as error:
                    yield _unfitted(written, error)
                    continue
                if written.family == "student_t" and misses_the_mean(fit):
                    yield _Failed(written, _OTHER_QUESTION)
                    continue
                found = find(fit, check) or find(self.fit(written, False), check)
                if found is None or found.status != "warning":
                    yield written
                else:
                    gain = self.gain(fit)
                    tried.append((np.nan_to_num(gain[0], nan=-np.inf), written, found))
                    yield _Failed(written, _STILL_FAILS, found, gain)
            if not tried:
                return
            _, start, finding = max(tried, key=lambda each: each[0])

    def judged(self, written: Written, failed: list[str]) -> Repair:
        fit = self.fit(written, roughly=False)
        now = diagnose(fit)
        # A check that can no longer be run isn't thereby mended.
        unseen = [name for name, each in now.findings.items() if each.status == "skipped"]
        unseen += ["grouping"] * _lacks_labels(self.original)
        leaves = (*dict.fromkeys([*now.warnings, *(each for each in unseen if each in failed)]),)
        mends = tuple(each for each in failed if each not in leaves)
        told = written.description, written.code()
        return Repair(fit, *told, mends, leaves, *self.gain(fit), written.condition)

    def repair(
        self, check: str, start: Written, finding: Finding, failed: list[str], least: float
    ) -> _Kept | str:
        """The first that mends the check and gains at least so much; or why not, with advice."""
        if check == "grouping" and _lacks_labels(self.original):
            return f"{finding.repair} That wasn't tried, since a saved fit lacks the column."
        reasons = []
        for written in self.mending(check, start, finding):
            if isinstance(written, _Failed):
                reasons.append(written)
                continue
            try:
                found = self.judged(written, failed)
            except ProbregError as error:
                reasons.append(_unfitted(written, error))
                continue
            if check in found.leaves:
                reasons.append(_Failed(written, _STILL_FAILS))
            elif "convergence" in found.leaves and "convergence" not in failed:
                reasons.append(_Failed(written, "its chains don't converge"))
            elif not found.gain >= least:
                reasons.insert(0, _Failed(written, "it predicts worse, though the check passes"))
            else:
                return written, found
        best = max(reasons, key=lambda each: each.clear_gain, default=None)
        return best.told(finding) if best else finding.repair


def _explains(repaired: str, check: str) -> bool:
    """Heavy tails or a formula for sigma can hide a missing group or curve, but not mend it."""
    return check not in ORDER[:2] or repaired in (*ORDER[:2], "independence")


def _changed_column(before: Design, now: Design) -> str | None:
    """Before pandas 3, an edit in place also reaches the table that a fit has at hand."""
    if before.table.frame is None:
        return None
    for name, values in before.rows.columns.items():
        again = now.rows.columns.get(name)
        if type(again) is type(values) and not np.array_equal(again, values):  # type: ignore[arg-type]
            return name
    return None


def _lacks_labels(fit: Fit) -> bool:
    """Whether rows are grouped by a column that was left behind with the table."""
    if fit.design.table.frame is not None or not isinstance(fit.design.source, InMemory):
        return False
    return any(each.name not in fit.design.formula.used for each in alarming_labels(fit))


def _in_order(warnings: dict[str, Finding]) -> list[str]:
    return sorted(warnings, key=lambda name: ORDER.index(name) if name in ORDER else len(ORDER))


def repairs(fit: Fit, seconds: float = 60) -> Repairs:
    """For each failed check, the smallest change to the model that mends it, refitted.

    The result is a dict of fits like `fit`, by check, and is empty if `fit` is sound.
    A change is kept only if its check then passes and it predicts left-out rows no worse. One that
    would estimate something else, such as a log outcome, is only described.

    Parameters
    ----------
    seconds
        The search stops after about this long, with the repairs that it has found.
    """
    deadline = monotonic() + arguments.positive("seconds", seconds)
    if isinstance(require_fit(fit), Mode):
        raise ProbregError("A mode has no predictive score to judge repairs by. Use `sample()`.")
    table, warnings = table_of(fit.design), diagnose(fit).warnings
    failed, start = _in_order(warnings), Written.of(fit)
    kept: dict[str, _Kept] = {}
    reasons = {check: warnings[check].repair for check in failed}
    with quietly(), progress_bar("Repairs", len(failed) + 1, "check") as bar:
        search = _Search(fit, table, bar)
        for check in failed:
            try:
                with until(deadline):
                    found = next(iter(_mending(check, kept)), None) or search.repair(
                        check, start, warnings[check], failed, _NO_WORSE
                    )
            except OutOfTime:
                found = f"{reasons[check]} The search for a repair ran out of its {seconds:g} s."
            if isinstance(found, str):
                reasons[check] = found
            else:
                kept[check] = found
            bar.update()
        kept = {check: _most_thorough(check, kept) for check in failed if _mending(check, kept)}
        details = {check: each[1] for check, each in kept.items()}
        with until(deadline):
            details |= _together(search, kept, warnings)
    mended = {check for key in details for check in key.split(" + ")}
    return Repairs(details, {check: why for check, why in reasons.items() if check not in mended})


def _mending(check: str, kept: dict[str, _Kept]) -> list[_Kept]:
    return [each for own, each in kept.items() if check in each[1].mends and _explains(own, check)]


def _most_thorough(check: str, kept: dict[str, _Kept]) -> _Kept:
    """Another check's repair may mend this one too, and more: a curve can mimic serial noise."""
    own = kept.get(check) or _mending(check, kept)[0]
    better = (each for each in _mending(check, kept) if {*each[1].leaves} < {*own[1].leaves})
    return min(better, key=lambda each: len(each[1].leaves), default=own)


def _together(
    search: _Search, kept: dict[str, _Kept], warnings: dict[str, Finding]
) -> dict[str, Repair]:
    """From the first repair, add whatever each further check then needs."""
    failed, starts = _in_order(warnings), list(kept.values())
    if any(not each.leaves for _, each in starts):
        return {}
    if not starts:  # two faults may each keep the other's check failing
        first = next((name for name in failed if warnings[name].changes), None)
        if first is None:
            return {}
        try:
            written = Written.of(search.original).changed(warnings[first].changes[0])
            starts = [(written, search.judged(written, failed))]
        except (ProbregError, OutOfTime):
            return {}
    (written, best), checks = starts[0], list(starts[0][1].mends)
    for _ in range(_MOST_TOGETHER):
        try:
            now = diagnose(best.fit).warnings
            for check in _in_order(now):
                least = max(best.gain, 0) + _NO_WORSE
                found = search.repair(check, written, now[check], failed, least)
                if not isinstance(found, str) and {*found[1].mends} >= {*best.mends}:
                    (written, best), checks = found, [*checks, check]
                    break
            else:
                break
        except OutOfTime:
            break
    if any(best.code == each.code for _, each in starts) or not best.mends:
        return {}
    names = dict.fromkeys(each for each in (*checks, *best.mends) if each not in best.leaves)
    return {" + ".join(names): best} if " + ".join(names) not in kept else {}
