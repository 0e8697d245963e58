"""Soft Q-learning of a correction to frozen Q-networks, for continuous observations."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np

from rewardsmith.adapters.actions import list_actions
from rewardsmith.adapters.sources import EnvSource, env_factory
from rewardsmith.core.errors import RewardsmithError, check_count, check_gamma, check_range, require_extra
from rewardsmith.tabular.checks import checked_reward
from rewardsmith.tabular.composition import apply_f
from rewardsmith.terms.potential import Potential

require_extra("torch", "torch", "DeepSoftQ")

import torch  # noqa: E402
from torch import Tensor, nn  # noqa: E402


class DeepSoftQ:
    """Learns action values G + K, where G is `f` of frozen Q-networks and only the correction K is trained.

    K starts at zero, so the first policy is the zero-shot one. With no sources this is plain soft Q-learning.
    The prior is uniform, and a truncation is bootstrapped.

    Args:
        env: The task to learn, with `Box` observations and finitely many actions. An instance is stepped, not copied.
        sources: Modules that turn a batch of observations into action values, such as a DQN's `q_net`, or other
            `DeepSoftQ` learners. They are copied.
        f: Combines the sources' values, as in `rs.compose`. One source needs none.
        gamma: The discount.
        beta: The inverse temperature.
        network: The module to train as K, which is copied. By default it has two hidden layers of 64 units.
        learning_rate: Adam's step size.
        epsilon: The chance of a uniformly random action.
        batch_size: The steps replayed in each update.
        buffer_size: The steps remembered.
        train_every: The steps between updates.
        target_every: The updates between copies to the target network.
        seed: Fixes the learner's choices, its first weights and the env.

    Attributes:
        network: K.
        steps: The number of steps learned from.
    """

    def __init__(
        self,
        env: EnvSource,
        sources: Sequence[Any] = (),
        f: Callable[..., Any] | None = None,
        *,
        gamma: float = 0.99,
        beta: float = 10.0,
        network: nn.Module | None = None,
        learning_rate: float = 1e-3,
        epsilon: float = 0.1,
        batch_size: int = 64,
        buffer_size: int = 100_000,
        train_every: int = 2,
        target_every: int = 50,
        seed: int = 0,
    ) -> None:
        self._env = env if isinstance(env, gym.Env) else env_factory(env)()
        actions, space = list_actions(self._env.action_space), self._env.observation_space
        if actions is None or not isinstance(space, gym.spaces.Box):
            raise RewardsmithError(
                f"DeepSoftQ needs Box observations and a short list of actions, but the env has {space} and "
                f"{self._env.action_space}. Use FlattenObservation or DiscretizeAction from gymnasium.wrappers."
            )
        self._actions, self._shape, self.steps = actions, space.shape, 0
        self.gamma, self.beta = check_gamma(gamma), check_range(beta, "beta", above=True)
        self._epsilon = check_range(epsilon, "epsilon", 0, 1)
        self._batch_size, self._capacity = (
            check_count(batch_size, "batch_size"),
            check_count(buffer_size, "buffer_size"),
        )
        self._train_every = check_count(train_every, "train_every")
        self._copy_every = self._train_every * check_count(target_every, "target_every")
        self._random = np.random.default_rng(seed := check_count(seed, "seed", minimum=0))
        self._guess = _Guess(sources, f, len(actions))
        self.network = _perceptron(math.prod(self._shape), len(actions), seed) if network is None else _copy(network)
        self._target = _copy(self.network)
        self._optimiser = torch.optim.Adam(
            self.network.parameters(), check_range(learning_rate, "learning_rate", above=True), fused=True
        )
        self._memory: list[np.ndarray] = []
        self._here = self._seen(self._env.reset(seed=seed)[0])

    def learn(self, steps: int) -> Self:
        """Learn for so many more steps. A later call carries on mid-episode."""
        for _ in range(check_count(steps, "steps", minimum=0)):
            obs, guess = self._here
            action = self._explore(guess + self.correction(obs))
            reached, reward, terminated, truncated, _ = self._env.step(self._actions[action])
            next_obs, next_guess = self._seen(reached)
            discount = 0.0 if terminated else self.gamma
            self._remember(obs, action, checked_reward(reward) - guess[action], discount, next_obs, next_guess)
            self._here = self._seen(self._env.reset()[0]) if terminated or truncated else (next_obs, next_guess)
            self.steps += 1
            if self.steps >= self._batch_size and self.steps % self._train_every == 0:
                self._update()
            if self.steps % self._copy_every == 0:
                self._target.load_state_dict(self.network.state_dict())
        return self

    def zero_shot_q(self, obs: Any) -> np.ndarray:
        """Return G for one observation or a batch."""
        return self._read(self._guess, obs)

    def correction(self, obs: Any) -> np.ndarray:
        """Return K for one observation or a batch."""
        return self._read(self.network, obs)

    def q(self, obs: Any) -> np.ndarray:
        """Return G + K for one observation or a batch."""
        return self.zero_shot_q(obs) + self.correction(obs)

    def values(self, obs: Any) -> np.ndarray:
        """Return the soft value of one observation or of each in a batch."""
        return _soft_values(torch.from_numpy(self.q(obs)), self.beta).numpy()

    def act(self, obs: Any) -> Any:
        """Return the likeliest action for one observation, as the env takes it."""
        return self._actions[self.q(obs).argmax()]

    def frozen(self) -> nn.Module:
        """Return a module that computes G + K as they are now."""
        return _Guess([self._guess, self.network], np.add, len(self._actions))

    def potential(self, **options: Any) -> Potential:
        """Return the present soft values as a potential for any learner. `options` go to `Potential`."""
        return Potential(_SoftValues(self.frozen(), self.beta), self.gamma, batched=True, **options)

    def _read(self, module: nn.Module, obs: Any) -> np.ndarray:
        batch = np.array(obs, dtype=np.float32)
        if self._shape not in (batch.shape, batch.shape[1:]):
            raise RewardsmithError(f"Pass an observation of shape {self._shape} or a batch of them, not {batch.shape}.")
        table = _action_values(module, torch.from_numpy(batch.reshape(-1, *self._shape)), len(self._actions))
        return table[0] if batch.shape == self._shape else table

    def _seen(self, obs: Any) -> tuple[np.ndarray, np.ndarray]:
        """Copy an observation and value it. The sources are frozen, so once is enough."""
        return np.array(obs, dtype=np.float32), self.zero_shot_q(obs)

    def _explore(self, q: np.ndarray) -> int:
        if self._random.random() < self._epsilon:
            return int(self._random.integers(len(q)))
        return int(np.argmax(self.beta * q + self._random.gumbel(size=len(q))))

    def _remember(self, *step: Any) -> None:
        if not self._memory:
            self._memory = [np.zeros((self._capacity, *np.shape(part)), np.float32) for part in step]
        for column, part in zip(self._memory, step, strict=True):
            column[self.steps % self._capacity] = part

    def _update(self) -> None:
        """Regress K on r − G + γ V(G' + K'), which is κ plus the soft value of K' under the zero-shot policy."""
        rows = self._random.integers(min(self.steps, self._capacity), size=self._batch_size)
        obs, action, surplus, discount, next_obs, next_guess = (torch.from_numpy(part[rows]) for part in self._memory)
        with torch.no_grad():
            target = surplus + discount * _soft_values(next_guess + self._target(next_obs), self.beta).float()
        loss = nn.functional.mse_loss(self.network(obs).gather(1, action.long()[:, None])[:, 0], target)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()


class _Guess(nn.Module):
    """`f` of frozen networks, or zero if there are none."""

    def __init__(self, sources: Sequence[Any], f: Callable[..., Any] | None, n_actions: int) -> None:
        super().__init__()
        if not isinstance(sources, Sequence) or (f is None and len(sources) > 1):
            raise RewardsmithError("sources must be a list of networks. If it has several, pass f, such as np.minimum.")
        modules = [source.frozen() if isinstance(source, DeepSoftQ) else _copy(source) for source in sources]
        self.sources, self.f, self.n_actions = nn.ModuleList(modules).eval().requires_grad_(False), f, n_actions

    def forward(self, obs: Tensor) -> Tensor:
        tables = [_action_values(source, obs, self.n_actions) for source in self.sources]
        if not tables:
            return torch.zeros(len(obs), self.n_actions)
        return torch.from_numpy(tables[0] if self.f is None else apply_f(self.f, tables)).float()


class _SoftValues:
    def __init__(self, q: Any, beta: float) -> None:
        self.q, self.beta = q, beta

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        return _soft_values(self.q(torch.tensor(obs, dtype=torch.float32)), self.beta).numpy()


def _action_values(module: nn.Module, obs: Tensor, n_actions: int) -> np.ndarray:
    try:
        with torch.no_grad():
            table = module(obs).numpy()
    except RuntimeError as error:
        raise _misfit(obs, n_actions, f"raised {error!r}") from error
    if table.shape != (len(obs), n_actions):
        raise _misfit(obs, n_actions, f"gave shape {table.shape} for {len(obs)}")
    if not np.isfinite(table).all():
        raise RewardsmithError("An action value is NaN or infinite. Check f and the env, or lower learning_rate.")
    return table


def _misfit(obs: Tensor, n_actions: int, fault: str) -> RewardsmithError:
    return RewardsmithError(
        f"A network must give {n_actions} values for each of a batch of observations of shape {tuple(obs.shape[1:])}, "
        f"but one {fault}. Wrap it in a module that maps this env's observations and actions to its own."
    )


def _soft_values(q: Tensor, beta: float) -> Tensor:
    return (torch.logsumexp(beta * q.double(), dim=-1) - math.log(q.shape[-1])) / beta


def _copy(module: Any) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise RewardsmithError(f"Expected a torch module, not a {type(module).__name__}. For a DQN, pass its q_net.")
    return copy.deepcopy(module).cpu()


def _perceptron(n_inputs: int, n_actions: int, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        hidden = [nn.Linear(n_inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
        output = nn.Linear(64, n_actions)
    for weights in output.parameters():
        nn.init.zeros_(weights)
    return nn.Sequential(nn.Flatten(), *hidden, output)
