"""Curiosity that rests on networks: their settings, when they train, and how the bonus is normalised."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rewardsmith.core.errors import RewardsmithError, check_range, require_extra
from rewardsmith.core.observations import map_leaves
from rewardsmith.core.types import Batch, Space
from rewardsmith.terms.curiosity.base import Curiosity, Factor, check_size
from rewardsmith.terms.curiosity.steps import RunningMean, Timesteps, ratio

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(eq=False, kw_only=True)
class Learned(Curiosity):
    """Curiosity that needs PyTorch. Each transition is scored first, and then trained on once.

    The default network reads discrete fields one-hot, text hashed, and numbers standardised. A field with two
    neighbouring axes of at least 36 is an image, which is shrunk to at most 128 a side and convolved. Dict and Tuple
    spaces nest these freely. Episode memories stay on the CPU.

    The bonus is divided by its mean, where RND's paper divides by the deviation of its returns. `RE3` reads one
    neighbour and normalises after the logarithm, where its authors' MiniGrid code averages and normalises before it.
    The largest settings are 4,096 `features`, a `batch_size` of 65,536, a `k` of 1,000 and 100 `members`.

    Args:
        encoder: Your own map from observations to features, in place of the default network: a module or a
            function. It takes a batch as tensors, nested as the env nests them and not normalised (Box fields as
            float32, discrete ones as int64, text as an array of strings), and returns shape (rows, features).
            A module is copied, and the copy's parameters that require gradients are trained.
        features: The length of the default encoder's output.
        batch_size: How many transitions make one gradient step. A time step's transitions are never split.
        lr: Adam's step size.
        normalize: Divide the bonus by its mean over the run so far, so that `weight` is in units of reward.
        device: Where the networks run: `"cpu"` or `"cuda"`.
    """

    encoder: "Callable[[Batch], Tensor] | None" = None
    features: int = 64
    batch_size: int = 128
    lr: float = 1e-3
    normalize: bool = True
    device: str = "cpu"

    def __post_init__(self) -> None:
        self._model: Any = None
        require_extra("torch", "torch", f"rs.{type(self).__name__}")
        super().__post_init__()
        self.features = check_size(self.features, "features", 4096)
        self.batch_size = check_size(self.batch_size, "batch_size", 65_536)
        self.device = str(self.device)
        self.lr = check_range(self.lr, "lr", above=True)
        if self.encoder is not None and (isinstance(self.encoder, type) or not callable(self.encoder)):
            raise RewardsmithError(f"encoder is {self.encoder!r:.80}. Pass a built torch module, or a function.")

    def shared(self) -> Sequence[object]:
        return (self.encoder,)

    @abstractmethod
    def _assemble(self) -> None:
        """Make the method's models from `self._networks`."""

    def _loss(self, steps: Timesteps) -> "Tensor | None":
        """Return what training minimises, if the method has a model to train."""
        return self._model and self._model.loss(steps)

    def _build(self, observation_space: Space, action_space: Space) -> None:
        from rewardsmith.terms.curiosity.nets.networks import Networks, private_generator

        with private_generator(self.seed):
            networks = Networks(observation_space, action_space, self.encoder, self.features, self.device)
            self._networks = self._keep("networks", networks)
            self._assemble()
        self._waiting = self._keep("waiting", _TrainingQueue())
        self._mean_bonus = self._keep("mean_bonus", RunningMean())

    def _stretches(self, steps: Timesteps) -> Iterator[Timesteps]:
        """Cut where stepping would train. A whole batch keeps its graph, so one pass both scores and trains."""
        start, count = 0, len(steps.bounds) - 1
        while start < count:
            due = self.batch_size - (self._waiting.rows if steps.learning else 0)
            stop = min(int(np.searchsorted(steps.bounds, steps.bounds[start] + due)), count)
            stop = max(stop, start + 1)
            yield steps.between(start, stop)
            start = stop

    def _measure(self, steps: Timesteps, episodic: Factor | None = None) -> tuple[np.ndarray, Factor]:
        whole_batch = not self._waiting.rows and len(steps) >= self.batch_size
        steps.training = whole_batch and steps.learning and steps.deferred is None
        with self._networks.running(steps):
            bonus, episodic = super()._measure(steps, episodic)
        if self.normalize:
            bonus = ratio(bonus, self._mean_bonus(bonus, steps))
        steps.learn(self._train if steps.training else self._hold, steps)
        return bonus, episodic

    def _hold(self, steps: Timesteps) -> None:
        compact = self._networks.feed.reader.compact
        obs = None if steps.obs is None else compact(steps.obs)
        self._waiting.add(obs, steps.action, compact(steps.next_obs), steps.envs)
        if self._waiting.rows >= self.batch_size:
            self._train(self._waiting.pop())

    def _train(self, steps: Timesteps) -> None:
        with self._networks.running(steps):
            self._networks.train(self._loss(steps), steps, self.lr)


class _TrainingQueue:
    """The transitions that have been scored, and are too few yet to train on."""

    def __init__(self) -> None:
        self.restore([])

    def add(self, obs: Batch, action: Batch, next_obs: Batch, envs: np.ndarray) -> None:
        self._held.append(_own_copy((obs, action, next_obs, envs)))
        self.rows += len(envs)

    def pop(self) -> Timesteps:
        ((obs, action, next_obs, envs),) = self.state()
        self.restore([])
        return Timesteps.unordered(obs, action, next_obs, envs, training=True)

    def state(self) -> list[tuple[Batch, ...]]:
        return [map_leaves(_joined, *self._held)] if self._held else []

    def restore(self, state: list[tuple[Batch, ...]]) -> None:
        self._held = list(state)
        self.rows = sum(len(envs) for *_, envs in state)


def _own_copy(batch: Batch) -> Batch:
    if not isinstance(batch, np.ndarray):
        return batch and map_leaves(_own_copy, batch)
    return batch.astype(str) if batch.dtype == object else batch.copy()  # a file cannot hold an object array


def _joined(*leaves: np.ndarray) -> np.ndarray | None:
    return None if leaves[0] is None else np.concatenate(leaves)
