"""A figure as a small data URL."""

import base64
import io
import re
import warnings

from matplotlib.figure import Figure
from PIL import Image

from probreg.plot.style import look

_RASTER = re.compile(rb"(?<=data:image/png;base64,)[^\"]+")


def data_url(figure: Figure) -> str:
    """SVG, so that text stays sharp in any script. Only the points are a picture."""
    buffer = io.BytesIO()
    with look(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        blank = dict.fromkeys(("Date", "Creator", "Type", "Format"))
        figure.savefig(buffer, format="svg", dpi=150, metadata=blank)
    svg = _RASTER.sub(_with_palette, buffer.getvalue())
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _with_palette(raster: re.Match[bytes]) -> bytes:
    buffer = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(raster[0]))).quantize(128).save(buffer, "png")
    return base64.b64encode(buffer.getvalue())
