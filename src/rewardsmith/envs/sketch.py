"""Pictures of a plane, seen from above."""

from collections.abc import Sequence

import numpy as np

Point = Sequence[float]
_SIZE = 240
_COLOURS = {"ground": "#f4f1ea", "goal": "#7fcfa5", "trail": "#e06c1a", "agent": "#1c4e80", "wall": "#57606a"}


class Sketch:
    """A square picture of the plane between `low` and `low + span`, with y upwards."""

    def __init__(self, low: Point, span: float) -> None:
        from PIL import Image, ImageDraw

        self._low, self._scale = np.array(low), _SIZE / span
        self._image = Image.new("RGB", (_SIZE, _SIZE), _COLOURS["ground"])
        self._pen = ImageDraw.Draw(self._image)

    @staticmethod
    def around(points: Sequence[Point]) -> "Sketch":
        """Return a sketch that holds the points, with a margin."""
        low, high = np.min(points, axis=0), np.max(points, axis=0)
        span = 1.2 * (high - low).max()
        return Sketch((low + high - span) / 2, span)

    def line(self, points: Sequence[Point], colour: str, width: int = 2) -> None:
        self._pen.line(self._places(points), _COLOURS[colour], width)

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        ((x, y),), size = self._places([centre]), radius * self._scale
        self._pen.ellipse((x - size, y - size, x + size, y + size), _COLOURS[colour])

    def pixels(self) -> np.ndarray:
        return np.array(self._image)

    def _places(self, points: Sequence[Point]) -> list[tuple[float, float]]:
        return [(x, _SIZE - y) for x, y in ((np.array(points) - self._low) * self._scale).tolist()]
