"""Learn a formula's levels, centres, scales and knots in as few passes as it needs."""

from functools import partial

from probreg.data.columns import Rows
from probreg.design.sources import Source, over_rows
from probreg.formula.expressions import Call, States, Variable, blaming, walk
from probreg.formula.formula import Formula
from probreg.formula.functions import CALLABLE
from probreg.formula.surveys import State, Survey

Requests = dict[str, tuple[Variable, Call, Survey]]
Answers = dict[str, object]


def learn_states(formula: Formula, source: Source) -> dict[str, State]:
    """Each learning call's state by its key. A call waits for the calls inside it."""
    waiting = {
        part.key: (variable, part, learn(**part.options))
        for variable in formula.variables
        for part in walk(variable.expression)
        if isinstance(part, Call) and (learn := CALLABLE[part.function].learn)
    }
    states: dict[str, State] = {}
    answers: Answers = {}
    while True:
        requests: Requests = {}
        for key, (variable, call, learner) in list(waiting.items()):
            if any(part.key in waiting for part in walk(call.arguments[0])):
                continue
            try:
                with blaming(variable.label):
                    requests[key] = variable, call, learner.send(answers.get(key))
            except StopIteration as finished:
                states[key] = finished.value
                del waiting[key]
        if not requests:
            return states
        answers = over_rows(
            source, partial(_summarise, requests, states), partial(_merge, requests)
        )


def _summarise(requests: Requests, states: States, rows: Rows) -> Answers:
    summaries = {}
    for key, (variable, call, survey) in requests.items():
        with blaming(variable.label):
            summaries[key] = survey.summarise(variable.argument(call, rows, states))
    return summaries


def _merge(requests: Requests, a: Answers, b: Answers) -> Answers:
    merged = {}
    for key, (variable, _, survey) in requests.items():
        with blaming(variable.label):
            merged[key] = survey.merge(a[key], b[key])
    return merged
