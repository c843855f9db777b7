"""Which of an explanation's sentences are in view, and which are folded."""

from collections.abc import Container, Sequence

import numpy as np

from probreg.effects.explanation import Explanation

INPUTS_IN_VIEW, SENTENCES_PER_INPUT, LETTERS_BESIDE_PICTURE = 5, 2, 720

Parted = tuple[list[str], list[str]]


def _parted(sentences: Sequence[str], shown: Container[int]) -> Parted:
    return (
        [each for at, each in enumerate(sentences) if at in shown],
        [each for at, each in enumerate(sentences) if at not in shown],
    )


def of_the_answer(explanation: Explanation) -> Parted:
    """The headline and the first answer by subgroup, then as many others as there is room for."""
    sentences = explanation.answer
    needed = {0, next((at for at, each in enumerate(explanation.told) if each.kind == "asked"), 0)}
    order = sorted(range(len(sentences)), key=lambda at: at not in needed)
    room = np.cumsum([len(sentences[at]) for at in order]) <= LETTERS_BESIDE_PICTURE
    return _parted(sentences, {*needed, *order[: room.sum()]})


def of_the_rest(explanation: Explanation) -> Parted:
    """The first sentences about each of the first inputs, so that none crowds out the others.

    Those about the noise are always in view.
    """
    rest = explanation.told[len(explanation.answer) :]
    by_input: dict[str | None, list[int]] = {}
    for at, each in enumerate(rest):
        if each.kind != "noise":
            by_input.setdefault(each.about, []).append(at)
    shown = {at for at, each in enumerate(rest) if each.kind == "noise"}
    for positions in list(by_input.values())[:INPUTS_IN_VIEW]:
        shown.update(positions[:SENTENCES_PER_INPUT])
    return _parted([each.text for each in rest], shown)
