"""Render the report as one offline HTML file."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from probreg.comparison import compare
from probreg.comparison.names import quoted
from probreg.fits import Fit
from probreg.reporting.content import Content
from probreg.support.errors import quietly
from probreg.support.files import FilePath, as_path, replacing
from probreg.support.parallel import one_blas_thread


def _with_code(text: str) -> Markup:
    """Escape, then set what stands between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _breakable(text: str) -> Markup:
    """Escape, and let a long formula with no spaces break after an operator, not inside a name."""
    pieces = re.split(r"(?<=[+*:~,])(?=\S)", text) if re.search(r"\S{30}", text) else [text]
    return Markup("<wbr>").join(pieces)


_TEMPLATES = Environment(
    loader=PackageLoader("probreg.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["with_code"] = _with_code
_TEMPLATES.filters["breakable"] = _breakable
_TEMPLATES.filters["quoted"] = quoted


@dataclass(frozen=True, repr=False)
class Report:
    """A report's `html`, and its `path` if it was written. A notebook shows it inline."""

    html: str
    path: Path | None

    def __repr__(self) -> str:
        return f"Report({str(self.path or 'not written to a file')!r})"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 80vh; border: 1px solid #ccc"
        return (
            f'<iframe title="probreg report" sandbox style="{style}"'
            f' srcdoc="{html.escape(self.html)}"></iframe>'
        )


def report(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit],
    path: FilePath | None = None,
    *,
    title: str | None = None,
    description: str | None = None,
    focus: str | None = None,
    by: str | None = None,
    repairs: bool = True,
) -> Report:
    """Write what was found, whether it can be trusted, why the fits differ and what to try next.

    Parameters
    ----------
    fits
        One fit, or a dict of them by name.
    path
        The HTML file to write. It needs no network, and holds no rows but those that it flags.
    focus
        The input column whose effect the reader wants. The first screen then gives that effect,
        whether the fits agree about it, and whether any failed check bears on it.
    by
        Another input column, within whose subgroups the effect is also given.
    repairs
        Whether to spend up to about 20 s fitting repairs for the leading fit's failed checks.
        Without them, the advice is in words.
    """
    content = Content(compare(fits), focus, by, repairs)

    def render() -> str:
        with quietly(), one_blas_thread():  # whatever would be warned of is in the report
            heading = title or content.fit.design.formula.whole
            return _TEMPLATES.get_template("report.html").render(
                content=content, title=heading, description=description
            )

    if path is None:
        return Report(render(), None)
    with replacing(path) as draft:
        draft.write_text(page := render(), encoding="utf-8", errors="backslashreplace")
    return Report(page, as_path(path))
