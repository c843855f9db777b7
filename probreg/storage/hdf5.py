"""The bytes of a netCDF file as plain arrays.

HDF5 can crash on a damaged file, or spin where no signal reaches it. `read_apart` therefore runs
this module as a script, which starts quickly because it imports nothing from probreg.
"""

import faulthandler
import io
import os
import subprocess
import sys

import h5py
import numpy as np

# A sound file takes under a hundredth of this.
_SECONDS, _SECONDS_PER_BYTE = 3.0, 1e-7


def read(content: bytes) -> dict[str, np.ndarray]:
    """The file's attributes by name, and each group's variables by ``group/name``."""
    with h5py.File(io.BytesIO(content), "r") as file:
        found = {name: np.asarray(value).astype(str) for name, value in file.attrs.items()}
        for group, node in file.items():
            for name, variable in node.items():
                if not variable.is_scale:
                    # netCDF has no truth values, so xarray marks the bytes that stand for them.
                    kind = variable.attrs.get("dtype", variable.dtype)
                    found[f"{group}/{name}"] = np.asarray(variable[()], kind)
    return found


def read_apart(content: bytes) -> dict[str, np.ndarray]:
    """`read`, in a process of its own that has a time limit."""
    child = subprocess.run(
        [sys.executable, "-P", __file__],
        input=content,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    if child.returncode:
        raise ValueError(f"HDF5 ended with status {child.returncode}: {child.stderr[-300:]!r}")
    with np.load(io.BytesIO(child.stdout), allow_pickle=False) as found:
        return dict(found)


def _serve() -> None:
    content, packed = sys.stdin.buffer.read(), io.BytesIO()
    # Timed here, so that a slow start doesn't count and the limit outlives a killed parent.
    faulthandler.dump_traceback_later(_SECONDS + _SECONDS_PER_BYTE * len(content), exit=True)
    found = read(content)
    faulthandler.cancel_dump_traceback_later()
    np.savez(packed, **found)  # type: ignore[arg-type]
    sys.stdout.buffer.write(packed.getbuffer())


if __name__ == "__main__":
    _serve()
