"""How a finished record shows itself."""

from pkgutil import resolve_name
from typing import ClassVar

from rewardsmith.core.files import PathLike, write_text


class Viewable:
    """A record that prints as text, and displays as a page in a notebook or a file.

    The views live in `report`, a higher layer that loads Rich and Matplotlib, so a record names them as
    `module:function` and they are imported when first shown.
    """

    _text_view: ClassVar[str]
    _page_view: ClassVar[str]

    def __str__(self) -> str:
        return resolve_name("rewardsmith.report.terminal:plain_text")(resolve_name(self._text_view)(self))

    def to_html(self) -> str:
        """Return one self-contained HTML page."""
        return resolve_name(self._page_view)(self)

    def save_html(self, path: PathLike) -> None:
        """Write the page to a file."""
        write_text(path, self.to_html())

    def _repr_html_(self) -> str:
        return resolve_name("rewardsmith.report.page:notebook_frame")(self.to_html())
