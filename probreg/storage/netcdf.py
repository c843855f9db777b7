"""The file: ArviZ's groups, a group of arrays, and one JSON attribute, then a checksum."""

import hashlib
import io
import json
import threading

import numpy as np
import xarray as xr

import probreg
from probreg.families import Family, as_family
from probreg.fits import Fit, Posterior
from probreg.fits.base import require_fit
from probreg.storage import hdf5
from probreg.storage.designs import Arrays
from probreg.storage.families import restored
from probreg.storage.records import from_record, to_record, upgrade_format_1
from probreg.support.errors import ProbregError
from probreg.support.files import FilePath, as_path, replacing

FORMAT = 3
_OURS = "probreg"
_HDF5 = threading.Lock()
# The file ends with this and the SHA-256 of all before it. HDF5 ignores what follows its own end.
_SEAL = b"probreg_sha256"
_SEAL_LENGTH = len(_SEAL) + hashlib.sha256().digest_size


def save_fit(fit: Fit, path: FilePath, rows: bool = True) -> None:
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
    tree = xr.DataTree.from_dict({name: _without_nulls(each) for name, each in groups.items()})
    tree.attrs = {
        "probreg_format": FORMAT,
        "probreg_version": probreg.__version__,
        "probreg_fit": json.dumps(record),
    }
    # HDF5 crashes when a write fails, so it writes only to memory.
    content = io.BytesIO()
    with _HDF5:
        tree.to_netcdf(content, engine="h5netcdf")
    seal = _seal(content.getbuffer())
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines([content.getbuffer(), seal])


def load_fit(path: FilePath, family: Family | None = None) -> Fit:
    """Open a fit that `save_fit` wrote. Nothing in the file is ever run.

    So a family that is your own code isn't in it: pass it as `family`, to do more than summarise.
    """
    fit = _load(path)
    return fit if family is None else restored(fit, as_family(family))


def _load(path: FilePath) -> Fit:
    source = as_path(path)
    try:
        content = source.read_bytes()
    except OSError as error:
        raise ProbregError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    try:
        sealed = _is_sealed(content)
        found = hdf5.read(content) if sealed else hdf5.read_apart(content)
        version = int(found["probreg_format"].item())
        if version <= FORMAT:
            return _as_fit(found, version, sealed)
    except MemoryError:
        raise
    except Exception as error:  # damage shows under many kinds of exception
        raise ProbregError(
            f"{path} is damaged, or isn't a fit saved by probreg. Restore it, or save the fit"
            " again."
        ) from error
    raise ProbregError(
        f"{path} was saved by a newer probreg ({found.get('probreg_version')}, format "
        f"{version}), and this one reads up to format {FORMAT}. Upgrade probreg."
    )


def _without_nulls(group: xr.Dataset) -> xr.Dataset:
    """HDF5's text can't hold a null. These labels are for ArviZ: the record has the exact ones."""
    texts = {
        name: index for name, index in group.indexes.items() if index.inferred_type == "string"
    }
    return group.assign_coords(
        {name: [each.replace("\0", r"\x00") for each in index] for name, index in texts.items()}
    )


def _seal(content: memoryview) -> bytes:
    return _SEAL + hashlib.sha256(content).digest()


def _is_sealed(content: bytes) -> bool:
    """Whether the file ends with a checksum. One that differs is an error."""
    ending = content[-_SEAL_LENGTH:]
    if not ending.startswith(_SEAL):
        return False
    if ending != _seal(memoryview(content)[:-_SEAL_LENGTH]):
        raise ValueError("the checksum differs")
    return True


def _as_fit(found: Arrays, version: int, sealed: bool) -> Fit:
    text = found["probreg_fit"].item()
    groups: dict[str, Arrays] = {}
    for key, array in found.items():
        group, _, name = key.rpartition("/")
        if group:
            groups.setdefault(group, {})[name] = array
    record = json.loads(text)
    if version == 1:
        if _format_1_checksum(text, groups) != found["probreg_sha256"].item():
            raise ValueError("the checksum differs")
        upgrade_format_1(record, groups)
    elif not sealed:
        raise ValueError("the checksum is missing")
    return from_record(record, groups[_OURS], groups)


def _format_1_checksum(text: str, groups: dict[str, Arrays]) -> str:
    digest = hashlib.sha256(text.encode())
    for group in sorted(groups):
        for name, array in sorted(groups[group].items()):
            digest.update(f"{group}/{name}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
