"""The file: ArviZ's groups, a group of arrays, and one JSON attribute, under a checksum."""

import hashlib
import io
import json
import threading
from typing import Any

import numpy as np
import xarray as xr

import probreg
from probreg.errors import ProbregError
from probreg.files import as_path, replacing
from probreg.fits import Fit, Posterior
from probreg.fits.base import require_fit
from probreg.storage.designs import Arrays
from probreg.storage.records import from_record, to_record, upgrade_format_1

FORMAT = 2
_OURS = "probreg"
_HDF5 = threading.Lock()


def save_fit(fit: Fit, path: Any, rows: bool = True) -> None:
    """Save a fit as one netCDF file. If saving fails, any old file is left whole.

    Parameters
    ----------
    rows
        Whether to include the index and the columns that the formula uses. Without them the fit
        still summarises and predicts new rows, but has no residuals.
    """
    record, arrays = to_record(require_fit(fit), rows)
    own = {
        name: ([f"{name}_{axis}" for axis in range(each.ndim)], each)
        for name, each in arrays.items()
    }
    groups = {_OURS: xr.Dataset(own)} | (fit.groups() if isinstance(fit, Posterior) else {})
    tree, text = xr.DataTree.from_dict(groups), json.dumps(record)
    tree.attrs = {
        "probreg_format": FORMAT,
        "probreg_version": probreg.__version__,
        "probreg_fit": text,
        "probreg_sha256": _checksum(text, _arrays(tree)),
    }
    with replacing(path) as draft, _HDF5:
        tree.to_netcdf(draft, engine="h5netcdf")


def load_fit(path: Any) -> Fit:
    """Open a fit that `save_fit` wrote. Nothing in the file is ever run."""
    try:
        content = as_path(path).read_bytes()
    except OSError as error:
        raise ProbregError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    try:
        with (
            _HDF5,
            xr.open_datatree(io.BytesIO(content), engine="h5netcdf", phony_dims="access") as tree,
        ):
            attributes = dict(tree.attrs)
            version = int(attributes["probreg_format"])
            groups = _arrays(tree) if version <= FORMAT else {}
        if version <= FORMAT:
            if _checksum(attributes["probreg_fit"], groups) != attributes["probreg_sha256"]:
                raise ValueError("the checksum differs")
            record = json.loads(attributes["probreg_fit"])
            if version == 1:
                upgrade_format_1(record, groups[_OURS])
            return from_record(record, groups[_OURS], groups)
    except Exception as error:  # HDF5 reports damage under many kinds of exception
        raise ProbregError(
            f"{path} is damaged, or isn't a fit saved by probreg. Restore it, or save the fit"
            " again."
        ) from error
    raise ProbregError(
        f"{path} was saved by a newer probreg ({attributes.get('probreg_version')}, format "
        f"{version}), and this one reads up to format {FORMAT}. Upgrade probreg."
    )


def _arrays(tree: xr.DataTree) -> dict[str, Arrays]:
    return {
        group: {str(name): each.to_numpy() for name, each in node.data_vars.items()}
        for group, node in tree.children.items()
    }


def _checksum(text: str, groups: dict[str, Arrays]) -> str:
    digest = hashlib.sha256(text.encode())
    for group in sorted(groups):
        for name, array in sorted(groups[group].items()):
            digest.update(f"{group}/{name}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
