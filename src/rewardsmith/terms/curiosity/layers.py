"""The default architectures."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rewardsmith.terms.curiosity.inputs import joined

HIDDEN = 256


class Dense(nn.Module):
    """An affine layer, initialised to keep its input's scale."""

    def __init__(self, inputs: int, outputs: int, relu: bool) -> None:
        super().__init__()
        self.relu = relu
        self.weight = nn.Parameter(torch.randn(outputs, inputs, dtype=torch.float32) * math.sqrt((1 + relu) / inputs))
        # Without biases, a ReLU network would find every state near the mean familiar.
        self.bias = nn.Parameter(torch.randn(outputs, dtype=torch.float32) * (relu / math.sqrt(inputs)))

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = functional.linear(inputs, self.weight, self.bias)
        return outputs.relu_() if self.relu else outputs


class Perceptron(nn.Module):
    """A network with one hidden layer, on its inputs side by side."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.hidden, self.head = Dense(inputs, HIDDEN, relu=True), Dense(HIDDEN, outputs, relu=False)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.head.forward(self.hidden.forward(joined(inputs)))


class Trunks(nn.Module):
    """The default encoder: convolutions on each image (Mnih and others, 2015), a hidden layer on the vector."""

    def __init__(self, shapes: Sequence[Sequence[int]], features: int) -> None:
        super().__init__()
        self.trunks = nn.ModuleList(
            Dense(shape[0], HIDDEN, relu=True) if len(shape) == 1 else _Convolutions(shape[0]) for shape in shapes
        )
        with torch.no_grad():
            width = self._joined([torch.zeros(1, *shape, dtype=torch.float32) for shape in shapes]).shape[1]
        self.head = Dense(width, features, relu=False)

    def forward(self, parts: list[Tensor]) -> Tensor:
        return self.head.forward(self._joined(parts))

    def _joined(self, parts: list[Tensor]) -> Tensor:
        return joined([trunk.forward(part) for trunk, part in zip(self.trunks, parts, strict=True)])


class _Convolutions(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        sizes = (channels, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)
        self.layers = nn.ModuleList(nn.Conv2d(*size, dtype=torch.float32) for size in sizes)
        for layer in self.layers:
            nn.init.kaiming_normal_(layer.weight)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        for layer in self.layers:
            images = layer(images).relu_()
        return images.permute(0, 2, 3, 1).flatten(1)
