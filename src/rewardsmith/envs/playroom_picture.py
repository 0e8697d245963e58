"""The Playroom as text and as a picture."""

from enum import IntEnum

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rewardsmith.envs.playroom import SIDE, Playroom, Thing

_CELL, _CAPTION = 72, 32
_POINTERS = ("eye", "hand", "marker")
_COLOURS: dict[int, str] = {
    Thing.BALL: "#1fa67a",
    Thing.BELL: "#a8860b",
    Thing.SWITCH: "#8f7ee0",
    Thing.MONKEY: "#9a6232",
    Thing.BLUE_BLOCK: "#2b8cd6",
    Thing.RED_BLOCK: "#c4321c",
    Thing.GREY_BLOCK: "#7d8590",
}


def write_room(room: Playroom) -> str:
    """Return a table of the toys, each followed by the initials of the pointers on it, and then the sounds."""

    def entry(cell: tuple[int, int]) -> str:
        initials = "".join(name[0].upper() for name, at in zip(_POINTERS, room.pointers, strict=True) if at == cell)
        return f"{_label(room.seen_at(cell)) if cell in room.things else '.'} {initials}".ljust(11)

    rows = ["".join(entry((row, column)) for column in range(SIDE)).rstrip() for row in range(SIDE)]
    return "\n".join([*rows, _caption(room)])


def draw_room(room: Playroom) -> np.ndarray:
    """Return an RGB image of the room."""
    floor, ink = ("#fffbe8", "#22272e") if room.light else ("#22272e", "#f5f7f9")
    image = Image.new("RGB", (SIDE * _CELL, SIDE * _CELL + _CAPTION), floor)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    for cell in np.ndindex(SIDE, SIDE):
        top, left = cell[0] * _CELL, cell[1] * _CELL
        pen.rectangle((left, top, left + _CELL, top + _CELL), outline="#7d8590")
        if thing := room.seen_at(cell):
            box = left + 8, top + 20, left + _CELL - 8, top + _CELL - 20
            pen.rounded_rectangle(box, 0 if "BLOCK" in thing.name else 16, fill=_COLOURS[thing])
            pen.text((left + _CELL / 2, top + _CELL / 2), _label(thing), "white", font, anchor="mm")
    spots = (4, 3, "lt"), (_CELL - 4, 3, "rt"), (_CELL / 2, _CELL - 4, "ms")
    for name, (row, column), (x, y, anchor) in zip(_POINTERS, room.pointers, spots, strict=True):
        pen.text((column * _CELL + x, row * _CELL + y), name, ink, font, anchor=anchor)
    pen.text((image.width / 2, image.height - _CAPTION / 2), _caption(room), ink, font, anchor="mm")
    return np.asarray(image)


def _label(thing: IntEnum) -> str:
    return thing.name.lower().removesuffix("_block")


def _caption(room: Playroom) -> str:
    sounds = {"music plays": room.music, "bell rings": room.ringing, "monkey laughs": room.laughing}
    return ", ".join(["light" if room.light else "dark", *(sound for sound, heard in sounds.items() if heard)])
