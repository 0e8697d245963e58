"""The networks that the learned methods share, and the step that trains them."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import batch_size, leaves, take
from rewardsmith.terms.curiosity.inputs import Actions, RawReader, Reader, example
from rewardsmith.terms.curiosity.layers import Perceptron, Trunks
from rewardsmith.terms.curiosity.steps import Steps, once


@contextmanager
def private_generator(seed: int) -> Iterator[None]:
    """Seed the draws made inside, and leave PyTorch's generator as it was. Networks are built on the CPU."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        yield


class Networks:
    """Builds a method's networks for an env's spaces, feeds them, trains them and saves them."""

    def __init__(self, observation_space: Any, action_space: Any, encoder: Any, features: int, device: str) -> None:
        self.device = _usable(device)
        self.observation_space, self.features = observation_space, features
        self.actions = Actions(action_space, self.device)
        self._own_encoder = encoder
        self._reader = (Reader if encoder is None else RawReader)(observation_space, self.device)
        self._modules = nn.ModuleList([self._reader]).to(self.device)
        self._example = self._reader(example(observation_space))

    def encoder(self, trained: bool, projected: bool = False) -> "Encoder":
        """Return a new encoder. With `projected`, even a user's encoder ends in random layers of its own."""
        if self._own_encoder is None:
            module = Trunks([part.shape[1:] for part in self._example], self.features)
        else:
            module = _Own(self._own_encoder).to(self.device).eval()
            if projected:
                module = nn.Sequential(module, Perceptron(self._width(module), self.features))
        width = self._width(self._added(module))
        return Encoder(self, module if trained else module.requires_grad_(False), width)

    def perceptron(self, inputs: int, outputs: int) -> nn.Module:
        """Return a new network with one hidden layer."""
        return self._added(Perceptron(inputs, outputs))

    def finish(self, learning_rate: float) -> None:
        """Make the optimiser, once every network is built."""
        trained = [parameter for parameter in self._modules.parameters() if parameter.requires_grad]
        self._optimiser = torch.optim.Adam(trained, learning_rate, fused=True) if trained else None

    @contextmanager
    def recording(self, gradients: bool) -> Iterator[None]:
        """Set whether gradients are recorded, whatever mode the caller's own loop is in."""
        with torch.inference_mode(False), torch.set_grad_enabled(gradients):
            yield

    def train(self, loss: Tensor | None, steps: Steps) -> None:
        """Take one gradient step, and then take the states reached into the running statistics."""
        if self._optimiser is not None:
            if not loss.isfinite():
                raise RewardsmithError(
                    "A curiosity network's loss is not finite. Lower its learning_rate, or check your encoder."
                )
            loss.backward()
            self._optimiser.step()
            self._optimiser.zero_grad()
        self._reader.observe(steps.next_obs)

    @once
    def reached(self, steps: Steps) -> Any:
        """Return the states reached, as an encoder takes them."""
        return self.read(steps.next_obs)

    @once
    def left(self, steps: Steps) -> tuple[Any, Tensor | None]:
        """Return the states left that no earlier row reached, and each row's place among the reached and those."""
        source = _earlier_rows(steps)
        unseen = np.flatnonzero(source < 0)
        if len(unseen) == len(steps):
            return self.read(steps.obs), None
        source[unseen] = len(steps) + np.arange(len(unseen))
        return self.read(take(steps.obs, unseen)), torch.from_numpy(source).to(self.device)

    @once
    def taken(self, steps: Steps) -> Tensor:
        """Return the actions as vectors."""
        return self.actions.vectors(steps.action)

    def read(self, obs: Any) -> Any:
        """Return a batch of observations as an encoder takes them."""
        return self._reader.forward(obs)

    def state(self) -> dict[str, Any]:
        moments = self._optimiser.state_dict()["state"] if self._optimiser else {}
        return {"modules": _arrays(self._modules.state_dict()), "adam": {i: _arrays(v) for i, v in moments.items()}}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._modules.load_state_dict(_tensors(state["modules"]))
        if self._optimiser:
            moments = {index: _tensors(arrays) for index, arrays in state["adam"].items()}
            self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    def _added(self, module: nn.Module) -> nn.Module:
        # Evaluation mode, so that a user's dropout or batch norm cannot make scoring random or stateful.
        self._modules.append(module.to(self.device).eval())
        return module

    def _width(self, encoder: nn.Module) -> int:
        with torch.no_grad():
            return encoder(self._example).shape[1]


class Encoder:
    """A map from observations to features, run at most once on each state of a `Steps`."""

    def __init__(self, networks: Networks, module: nn.Module, width: int) -> None:
        self._networks, self._module, self.width = networks, module, width

    @once
    def reached(self, steps: Steps) -> Tensor:
        """Return the features of each s'."""
        return self._module(self._networks.reached(steps))

    @once
    def left(self, steps: Steps) -> Tensor:
        """Return the features of each s."""
        unseen, places = self._networks.left(steps)
        features = self._module(unseen)
        return features if places is None else torch.cat([self.reached(steps), features]).index_select(0, places)


class _Own(nn.Module):
    """A copy of a user's encoder, whose mistakes are named."""

    def __init__(self, encoder: Callable[[Any], Any]) -> None:
        super().__init__()
        self.encoder = copy.deepcopy(encoder) if isinstance(encoder, nn.Module) else encoder

    def forward(self, obs: Any) -> Tensor:
        rows = batch_size(obs)
        try:
            features = self.encoder(obs)
        except Exception as error:
            given = ", ".join(f"{name}: {leaf.dtype} {tuple(leaf.shape)}" for name, leaf in leaves(obs))
            raise RewardsmithError(f"The encoder raised {error!r} on a batch of {rows} ({given}).") from error
        if not isinstance(features, Tensor) or features.shape[:1] != (rows,):
            raise RewardsmithError(
                f"The encoder returned {features!r:.80} for a batch of {rows}. Return a tensor of shape (rows, features)."
            )
        # A function may call the learner's own network, whose gradients are not ours to touch.
        return (features if isinstance(self.encoder, nn.Module) else features.detach()).reshape(rows, -1).float()


def _earlier_rows(steps: Steps) -> np.ndarray:
    """Return, for each row, the earlier row that reached the state that it left, or -1."""
    source = np.full(len(steps), -1)
    order = np.argsort(steps.envs, kind="stable")
    follows = np.diff(steps.envs[order]) == 0
    earlier, later = order[:-1][follows], order[1:][follows]
    if len(later):
        same = np.ones(len(later), bool)
        for (_, left), (_, reached) in zip(leaves(steps.obs), leaves(steps.next_obs), strict=True):
            same &= (left[later] == reached[earlier]).reshape(len(later), -1).all(axis=1)
        source[later[same]] = earlier[same]
    return source


def _usable(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    gpus = torch.cuda.device_count() if kind == "cuda" else 0
    if name != "cpu" and (index or "0") not in map(str, range(gpus)):
        raise RewardsmithError(
            f'The device {name!r} cannot be used. Pass device="cpu", or "cuda" or "cuda:0" where PyTorch sees a GPU.'
        )
    return torch.device(name)


def _arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True).copy("K") for name, tensor in tensors.items()}


def _tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array.copy("K")) for name, array in arrays.items()}
