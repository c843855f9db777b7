"""Which of an explanation's sentences are in view, and which are folded."""

import re
from collections.abc import Container, Sequence
from itertools import pairwise

import numpy as np

from probreg.effects.explanation import Explanation

INPUTS_IN_VIEW, SENTENCES_PER_INPUT, LETTERS_BESIDE_PICTURE = 5, 2, 720

Parted = tuple[list[str], list[str]]


def _parted(sentences: Sequence[str], shown: Container[int]) -> Parted:
    return (
        [each for at, each in enumerate(sentences) if at in shown],
        [each for at, each in enumerate(sentences) if at not in shown],
    )


def of_the_answer(sentences: Sequence[str], by: str | None) -> Parted:
    """The headline and the first answer by subgroup, then as many others as there is room for."""
    by_subgroup = (
        at
        for at, each in enumerate(sentences)
        if each.startswith(f"By {by}: ") or f" values of {by}. " in each
    )
    needed = {0, next(by_subgroup, 0)}
    order = sorted(range(len(sentences)), key=lambda at: at not in needed)
    room = np.cumsum([len(sentences[at]) for at in order]) <= LETTERS_BESIDE_PICTURE
    return _parted(sentences, {*needed, *order[: room.sum()]})


def of_the_rest(explanation: Explanation, focus: str | None) -> Parted:
    """The first sentences about each of the first inputs, so that none crowds out the others.

    Those about the noise are always in view.
    """
    end = len(explanation.sentences) - len(explanation.noise)
    sentences = explanation.sentences[len(explanation.answer) : end]
    frame = explanation.to_frame()
    starts: list[int] = []
    for name, changes in frame[frame["variable"] != focus].groupby("variable", sort=False)[
        "change"
    ]:
        subjects, own = "|".join(map(re.escape, changes)), re.escape(str(name))
        opening = rf"(Having )?((?i:{subjects})) is associated|{own}(: | has [\d,]+ levels)"
        later = range(starts[-1] + 1 if starts else 0, len(sentences))
        starts += [at for at in later if re.match(opening, sentences[at])][:1]
    edges = [0, *starts[1:], len(sentences)][: INPUTS_IN_VIEW + 1]
    shown = (range(*pair)[:SENTENCES_PER_INPUT] for pair in pairwise(edges))
    in_view, folded = _parted(sentences, {at for each in shown for at in each})
    return [*in_view, *explanation.noise], folded
