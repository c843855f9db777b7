"""The triangular roots of the effects' covariances, as a vector of their free entries."""

import numpy as np
from scipy import linalg

from probreg.design.design import Design


def free_entries(design: Design) -> list[np.ndarray]:
    """For each grouping and then each smooth, which entries of its triangular root are free."""
    own = ([np.tri(at.stop - at.start) for at in each.blocks] for each in design.groups)
    curves = [np.ones((1, 1), bool)] * len(design.encoder.smooths)
    return [linalg.block_diag(*each) > 0 for each in own] + curves


def unpacked(masks: list[np.ndarray], x: np.ndarray) -> list[np.ndarray]:
    """A stack of roots for each of `free_entries`, from the first columns of x."""
    found, start = [np.zeros((len(x), *free.shape)) for free in masks], 0
    for root, free in zip(found, masks, strict=True):
        root[:, free] = x[:, start : (start := start + int(free.sum()))]
    return found
