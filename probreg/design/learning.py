"""Learn a formula's levels, centres, scales and knots in as few passes as it needs."""

from functools import partial
from typing import Any

from probreg.data.columns import Screened
from probreg.design.sources import Source
from probreg.formula.expressions import Call, Variable, blaming, learning_calls
from probreg.formula.formula import Formula
from probreg.formula.functions import CALLABLE
from probreg.formula.surveys import Learner, Survey

Requests = dict[str, tuple[Variable, Call, Survey]]


def learn_states(formula: Formula, source: Source) -> dict[str, dict] | None:
    """Each learning call's state by its key, or None if the table has no usable row."""
    variables = (formula.outcome, *formula.predictors, *formula.offsets)
    waiting = {
        call.key: (each, call) for each in variables for call in learning_calls(each.expression)
    }
    states: dict[str, dict] = {}
    learners: dict[str, Learner[dict]] = {}
    answers: dict[str, Any] | None = {}
    while answers is not None:
        requests: Requests = {}
        for key, (variable, call) in waiting.items():
            if key in states or any(each.key not in states for each in learning_calls(call)[:-1]):
                continue
            try:
                with blaming(variable.label):
                    if key not in learners:
                        learners[key] = CALLABLE[call.function].learn(**call.options)  # type: ignore[misc]
                    requests[key] = variable, call, learners[key].send(answers.get(key))
            except StopIteration as finished:
                states[key] = finished.value
        if not requests:
            return states
        answers = source.survey(partial(_summarise, requests, states), partial(_merge, requests))
    return None


def _summarise(requests: Requests, states: dict, part: Screened) -> dict[str, Any] | None:
    if not len(part.rows):
        return None
    summaries = {}
    for key, (variable, call, survey) in requests.items():
        with blaming(variable.label):
            summaries[key] = survey.summarise(variable.argument(call, part.rows, states))
    return summaries


def _merge(requests: Requests, a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
    merged = {}
    for key, (variable, _, survey) in requests.items():
        with blaming(variable.label):
            merged[key] = survey.merge(a[key], b[key])
    return merged
