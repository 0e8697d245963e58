"""The shell of every HTML page: templates, inline charts and notebook display."""

import base64
import html
import io
from collections.abc import Callable
from functools import cache
from typing import Any

import jinja2
import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Legible on both the light and the dark background, and apart for colour-blind readers.
COLOURS = ("#2b8cd6", "#e06c1a", "#1fa67a", "#c9679f", "#b59a12", "#8f7ee0")
_INK = "#7d8590"
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 11,
    "text.parse_math": False,  # a `$` in a user's name is a dollar sign
    "svg.hashsalt": "rewardsmith",
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
}


def render_page(template: str, **context: Any) -> str:
    """Fill a template from `templates/`. Every value is escaped."""
    return _templates().get_template(template).render(**context)


def chart(draw: Callable[[Axes], object], size: tuple[float, float] = (5.0, 3.2)) -> str:
    """Return what `draw` puts on one axes, as the `src` of an image."""
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.add_subplot())
        image = io.BytesIO()
        figure.savefig(image, format="svg", transparent=True, metadata={"Date": None})
    return data_url("image/svg+xml", image.getvalue())


def data_url(media_type: str, content: bytes) -> str:
    """Return a URL that holds its own content."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def notebook_frame(page: str) -> str:
    """Wrap a page so that its styles stay out of the notebook."""
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width:100%;height:720px;border:0"></iframe>'


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("rewardsmith.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
