"""Results as Markdown tables."""

from collections.abc import Sequence

from benchmarks.case import Case, Contender, Figure, Result, Target
from benchmarks.targets import ess_rate

Measured = dict[str, tuple[Case, dict[Contender, Result]]]
_HEADINGS = (
    *("Case", "Contender", "First, s", "Repeat, s", "Process, s", "Peak MB", "Extra MB"),
    *("Least ESS", "ESS/s", "R-hat", "Divergences"),
)


def _table(headings: Sequence[str], rows: list[list[str]]) -> str:
    padded = [row + [""] * (len(headings) - len(row)) for row in rows]
    lines = [headings, ["---"] * len(headings), *padded]
    return "\n".join(f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in lines)


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.{4 if 1 <= value < 1.1 else 3}g}"


def _cells(contender: Contender, result: Result) -> list[str]:
    if result.error:
        return [f"failed: {result.error[:100]}"]
    over = f"over {result.stopped_at:g}" if result.stopped_at else ""
    if result.first is None:
        samples = contender.task.endswith(("sample", "rstanarm"))
        bound = f"under {_number(ess_rate(result))}" if samples else ""
        return [over, "", "", "", "", "", bound]
    return [
        _number(result.first),
        _number(result.repeat) or over,
        *map(_number, (result.process, result.peak_memory, result.extra_memory)),
        *map(_number, (result.ess, ess_rate(result))),
        "" if result.r_hat is None else f"{result.r_hat:.3f}",
        _number(result.divergences),
    ]


def measurements(measured: Measured) -> str:
    rows = [
        ["" if i else f"`{name}`: {case.title}", contender.name, *_cells(contender, result)]
        for name, (case, results) in measured.items()
        for i, (contender, result) in enumerate(results.items())
    ]
    return _table(_HEADINGS, rows)


def _judge(target: Target, figure: Figure) -> list[str]:
    shown = ("over " if figure.is_lower_bound else "") + _number(figure.value)
    if target.at_most is not None:
        met = figure.value <= target.at_most
        return [shown, f"at most {target.at_most:,g}", "met" if met else "missed"]
    if target.at_least is not None:
        short = "undecided: raise --limit" if figure.is_lower_bound else "missed"
        met = figure.value >= target.at_least
        return [shown, f"at least {target.at_least:,g}", "met" if met else short]
    return [shown]


def targets(measured: Measured) -> str:
    rows = []
    for name, (case, results) in measured.items():
        ours = next((results[each] for each in results if not each.is_peer), Result())
        peers = [results[each] for each in results if each.is_peer]
        for target in case.targets:
            figure = target.figure(ours, peers)
            cells = _judge(target, figure) if figure else ["not measured"]
            rows.append([f"`{name}`", target.label, *cells])
    return _table(("Case", "Figure", "Value", "Target", "Verdict"), rows)
