"""The picture of a text map."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rewardsmith.envs.grid_layout import DOORS, FLAGS, KEYS

_LARGEST_CELL = 32
_LARGEST_SIDE = 800
_FLOOR = "#f5f7f9"
_BLOCKS = {"#": "#3a424d", "G": "#1fa67a", "X": "#c4321c", **dict.fromkeys(DOORS, "#9c7f0a")}
_DISCS = {"@": "#2b8cd6", **dict.fromkeys(KEYS, "#9c7f0a"), **dict.fromkeys(FLAGS, "#c9679f")}


def draw_cells(cells: np.ndarray) -> np.ndarray:
    """Return an RGB image of an array of map characters."""
    height, width = cells.shape
    size = int(np.clip(_LARGEST_SIDE // max(height, width), 2, _LARGEST_CELL))
    symbols, index = np.unique(cells, return_inverse=True)
    tiles = np.array([_tile(str(symbol), size) for symbol in symbols])
    return tiles[index.reshape(height, width)].swapaxes(1, 2).reshape(height * size, width * size, 3)


@cache
def _tile(symbol: str, size: int) -> np.ndarray:
    image = Image.new("RGB", (_LARGEST_CELL, _LARGEST_CELL), _BLOCKS.get(symbol, _FLOOR))
    pen, centre = ImageDraw.Draw(image), _LARGEST_CELL // 2
    pen.rectangle((0, 0, _LARGEST_CELL, _LARGEST_CELL), outline="#d5dbe1")
    if symbol in _DISCS:
        pen.ellipse((4, 4, _LARGEST_CELL - 4, _LARGEST_CELL - 4), fill=_DISCS[symbol])
    if symbol not in ".#@":
        pen.text((centre, centre), symbol, fill="white", anchor="mm", font=ImageFont.load_default(18))
    return np.asarray(image.resize((size, size)))
