"""Turns batches of observations and actions into tensors, and keeps them on a steady scale."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rewardsmith.core.observations import stack
from rewardsmith.terms.curiosity.fields import Field, fields

_CLIP = 5.0


class Standardiser(nn.Module):
    """Subtracts a running mean and divides by a running deviation. Until it has data, it goes by the space's bounds."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        # Vectors may hold small changes beside a large offset. Images are too big for float64.
        dtype = torch.float32 if field.kind == "image" else torch.float64
        middle, radius, _ = field.limits
        self.register_buffer("mean", torch.tensor(np.ascontiguousarray(middle), dtype=dtype))
        self.register_buffer("gain", torch.tensor(np.ascontiguousarray(1 / radius), dtype=dtype))
        self.register_buffer("variance", torch.zeros_like(self.mean))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def centred(self, values: np.ndarray) -> Tensor:
        """Return a new tensor of the values less their mean."""
        mean = self.mean
        tensor = torch.from_numpy(np.array(values)).to(mean.device)  # torch takes no read-only or reversed array
        return tensor.to(mean.dtype, memory_format=torch.contiguous_format).sub_(mean)

    def forward(self, values: np.ndarray) -> Tensor:
        return self.centred(values).mul_(self.gain).clamp_(-_CLIP, _CLIP).float()

    def observe(self, values: np.ndarray) -> None:
        if not self.count:
            self.mean += self.centred(values[:1])[0]  # so that the sums below are of small numbers
        centred = self.centred(values)
        self.count += len(values)
        share = len(values) / self.count.item()
        shift = centred.mean(0).mul_(share)
        self.variance.lerp_(centred.square_().mean(0), share).sub_(shift.square()).clamp_(min=0)
        self.mean += shift
        round_off = self.mean.abs() * (100 * torch.finfo(self.mean.dtype).eps) + 1e-12
        self.gain.copy_(1 / torch.maximum(self.variance.sqrt(), round_off))


class Reader(nn.Module):
    """Reads a batch as one vector, and any images. Numbers are standardised, choices one-hot, and text hashed."""

    def __init__(self, space: Any, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._coded = [field for field in fields(space) if field.kind in ("choice", "label")]
        self._measured = [field for field in fields(space) if field.kind in ("numbers", "image")]
        self.standardisers = nn.ModuleList(map(Standardiser, self._measured))

    def forward(self, batch: Any) -> list[Tensor]:
        """Return the images, each as (rows, channels, height, width), and then the vector if there is one."""
        images, vectors = [], [torch.from_numpy(field.codes(field.of(batch))).to(self._device) for field in self._coded]
        for field, standardiser in zip(self._measured, self.standardisers, strict=True):
            values = standardiser.forward(field.values(field.of(batch)))
            if field.kind == "image":
                images.append(values.permute(0, 3, 1, 2))
            else:
                vectors.append(values)
        return [*images, joined(vectors)] if vectors else images

    def observe(self, batch: Any) -> None:
        """Take a batch into the running statistics."""
        for field, standardiser in zip(self._measured, self.standardisers, strict=True):
            standardiser.observe(field.values(field.of(batch)))


class RawReader(nn.Module):
    """Reads a batch for a user's encoder: as tensors, but otherwise as the env gave it."""

    def __init__(self, space: Any, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._fields = {field.path: field for field in fields(space)}

    def forward(self, batch: Any, path: tuple[Any, ...] = ()) -> Any:
        if isinstance(batch, dict):
            return {key: self(part, (*path, key)) for key, part in batch.items()}
        if isinstance(batch, tuple):
            return tuple(self(part, (*path, index)) for index, part in enumerate(batch))
        if batch.dtype.kind in "OU":
            return batch
        if self._fields[path].kind in ("choice", "label"):
            return torch.from_numpy(batch.astype(np.int64)).to(self._device)
        return torch.from_numpy(self._fields[path].finite(batch).astype(np.float32)).to(self._device)

    def observe(self, batch: Any) -> None:
        """A user's encoder does its own scaling."""


class Actions:
    """Reads actions as vectors, and scores a guess at them."""

    def __init__(self, space: Any, device: torch.device) -> None:
        self._device = device
        self._fields = list(fields(space))
        # The width of each span of the vector, and whether it is one choice.
        self._spans: list[tuple[int, bool]] = []
        for field in self._fields:
            if field.kind == "choice":
                self._spans += [(size, True) for size in field.sizes.tolist()]
            else:
                self._spans.append((_action_values(field, example(field.space)).shape[1], False))
        self.size = sum(width for width, _ in self._spans)

    def vectors(self, batch: Any) -> Tensor:
        """Return choices as one-hot vectors, and bounded numbers scaled to between -1 and 1."""
        parts = [_action_values(field, field.of(batch)) for field in self._fields]
        return torch.from_numpy(np.concatenate(parts, axis=1, dtype=np.float32)).to(self._device)

    def loss(self, guess: Tensor, vectors: Tensor) -> Tensor:
        """Return the cross-entropy of the choices plus the squared error of the numbers."""
        widths = [width for width, _ in self._spans]
        return sum(
            functional.cross_entropy(said, true.argmax(1)) if is_choice else functional.mse_loss(said, true)
            for said, true, (_, is_choice) in zip(
                guess.split(widths, 1), vectors.split(widths, 1), self._spans, strict=True
            )
        )


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Return the tensors side by side."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def example(space: Any) -> Any:
    """Return a batch of one value from the space, leaving the space's generator as it was."""
    own = copy.deepcopy(space)
    own.seed(0)
    return stack([own.sample()])


def _action_values(field: Field, leaf: np.ndarray) -> np.ndarray:
    if field.kind in ("choice", "label"):
        return field.codes(leaf)
    middle, radius, bounded = field.limits
    scaled = (field.values(leaf) - middle) / radius
    return np.where(bounded, scaled.clip(-1, 1), np.arcsinh(scaled)).reshape(len(leaf), -1)
