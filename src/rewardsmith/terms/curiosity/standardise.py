"""Keeps observations on a steady scale."""

from typing import Any

import numpy as np
import torch

from rewardsmith.terms.curiosity.fields import Field

_CLIP = 5.0


class Standardiser:
    """Subtracts a running mean and divides by a running deviation. Until it has data, it goes by the space's bounds.

    It works in float64, since a vector may hold small changes beside a large offset.
    """

    _round_off = 1e-14

    def __init__(self, field: Field) -> None:
        self._field = field
        middle, radius, _ = field.limits
        self.restore((0, middle, radius**2))

    def __call__(self, batch: Any) -> Any:
        """Return the field's standardised values, as float32."""
        return np.minimum(np.maximum(self._centred(batch) * self._gain, -_CLIP), _CLIP).astype(np.float32)

    def observe(self, batch: Any) -> None:
        """Take a batch into the statistics."""
        if not self._count:  # start from a real value, so that the sums below are of small numbers
            self.restore((0, self._values(batch)[0].astype(np.float64), self._variance))
        rows = len(self._field.of(batch))
        share = rows / (self._count + rows)
        mean, mean_square = self._moments(self._centred(batch))
        variance = (1 - share) * self._variance + share * mean_square - (share * mean) ** 2
        self.restore((self._count + rows, self._mean + share * mean, np.maximum(variance, 0)))

    def state(self) -> tuple[int, np.ndarray, np.ndarray]:
        return self._count, self._mean, self._variance

    def restore(self, state: tuple[int, np.ndarray, np.ndarray]) -> None:
        self._count, self._mean, self._variance = state
        self._gain = 1 / (np.sqrt(self._variance) + self._round_off * np.abs(self._mean) + 1e-12)

    def _values(self, batch: Any) -> np.ndarray:
        return self._field.values(self._field.of(batch))

    def _centred(self, batch: Any) -> Any:
        return self._values(batch) - self._mean

    def _moments(self, centred: Any) -> tuple[np.ndarray, np.ndarray]:
        return centred.sum(0) / len(centred), (centred**2).sum(0) / len(centred)


class ImageStandardiser(Standardiser):
    """The same for each pixel, in float32 on the networks' device. Images come out as (rows, channels, y, x)."""

    _round_off = 1e-5

    def __init__(self, field: Field, device: torch.device) -> None:
        self._device = device
        super().__init__(field)

    def __call__(self, batch: Any) -> torch.Tensor:
        return self._centred(batch).mul_(self._device_gain).clamp_(-_CLIP, _CLIP).permute(0, 3, 1, 2)

    def restore(self, state: tuple[int, np.ndarray, np.ndarray]) -> None:
        super().restore(state)
        self._device_mean, self._device_gain = self._tensor(self._mean), self._tensor(self._gain)

    def _centred(self, batch: Any) -> torch.Tensor:
        return self._tensor(self._values(batch)).sub_(self._device_mean)

    def _moments(self, centred: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        return centred.mean(0).numpy(force=True), centred.square_().mean(0).numpy(force=True)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        own = torch.from_numpy(np.array(values)).to(self._device)  # bytes cross to a GPU before they become floats
        return own.to(torch.float32, memory_format=torch.contiguous_format).contiguous()
