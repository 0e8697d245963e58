"""What every curiosity term does: a lifelong factor times an episodic one, kept up to date and saved."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import Protocol, TypeVar

import numpy as np

from rewardsmith.core.errors import RewardsmithError, check_count, check_range
from rewardsmith.core.term import Term, Weight
from rewardsmith.core.transitions import Transitions
from rewardsmith.core.types import Batch, SavedState, Space
from rewardsmith.terms.curiosity.fields import describe
from rewardsmith.terms.curiosity.steps import RunningMean, Timesteps

RUN_SEED = ContextVar("run_seed", default=0)  # of the run of a comparison that is under way

# Putting off a goal that pays 1 costs this much a step, at a discount of 0.99. A default bonus pays half of that.
_LEAST_STEP_REWARD = 0.01

Factor = np.ndarray | float  # one for each row, or one for them all


class Saved(Protocol):
    """A piece of lifelong state."""

    def state(self) -> object: ...

    def restore(self, state: SavedState) -> None: ...


Piece = TypeVar("Piece", bound=Saved)


@dataclass(eq=False)
class Curiosity(Term):
    """A bonus for reaching what is new. It can change the optimal policy, unless it is inside `Refund`.

    The methods follow Tang and others, 2017 (`Counts`); Sutton, 1990 (`Recency`); Burda and others, 2019 (`RND`);
    Pathak and others, 2017 and 2019 (`ICM`, `Disagreement`); Seo and others, 2021 (`RE3`); Raileanu and Rocktäschel,
    2020 (`RIDE`); Henaff and others, 2022 (`E3B`); Badia and others, 2020 (`PseudoCounts`, `NGU`); and Zhang and
    others, 2021 (`NovelD`). A saved term resumes exactly, from the next reset.

    Args:
        weight: A number, or a schedule: a function of the env steps taken so far, summed over envs. The default
            follows the task: half the size of its typical reward for a step, and at least 0.005. So it is about
            0.5 where each step costs 1, and 0.005 where only the goal pays.
        seed: Fixes the term's random networks and projections. No global generator is touched. In `rs.compare`,
            each run adds its own seed, so that the runs are independent.
        name: The key in `info["reward_terms"]`.

    Attributes:
        latest: The batch that was last scored and its episodic factors, for a replay buffer to keep.
    """

    weight: Weight | None = None
    _: KW_ONLY
    seed: int = 0
    name: str = "curiosity"

    learns = True

    def __post_init__(self) -> None:
        self.name = self.name or type(self).name
        self.seed = check_count(self.seed, "seed", minimum=0)
        self.latest: tuple[Transitions, Factor] | None = None
        self._spaces: str | None = None
        self._pieces: dict[str, Saved] = {}
        self._bound: tuple[Space, Space, int] | None = None
        self._unbuilt: Mapping[str, SavedState] | None = None  # a state that was restored before the spaces were known
        self._scored: tuple[Transitions, Timesteps] | None = None

    @abstractmethod
    def _build(self, observation_space: Space, action_space: Space) -> None:
        """Make the lifelong state."""

    def _open(self, num_envs: int) -> None:
        """Make the episode state."""

    def _lifelong(self, steps: Timesteps) -> Factor:
        """Return the factor that can be measured again later, from the transition alone."""
        return 1.0

    def _episodic(self, steps: Timesteps) -> Factor:
        """Return the factor that depends on the episode so far."""
        return 1.0

    def _measure(self, steps: Timesteps, episodic: Factor | None = None) -> tuple[np.ndarray, Factor]:
        """Return the unweighted bonus, and its episodic factor."""
        episodic = self._episodic(steps) if episodic is None else episodic
        return np.multiply(self._lifelong(steps), episodic, dtype=np.float64), episodic

    def _stretches(self, steps: Timesteps) -> Iterable[Timesteps]:
        """Cut a rollout into the stretches that can each be measured in one go."""
        return [steps]

    def _keep(self, name: str, piece: Piece) -> Piece:
        self._pieces[name] = piece
        return piece

    def bind(self, observation_space: Space, action_space: Space, num_envs: int) -> None:
        spaces = f"observations {describe(observation_space)} and actions {describe(action_space)}"
        self._check_spaces(spaces)
        if self._spaces is None:
            self.seed += RUN_SEED.get()
        if self._bound is None:
            self._build(observation_space, action_space)
            self._mean_log_reward = self._keep("mean_log_reward", RunningMean())
        self._spaces, self._bound = spaces, (observation_space, action_space, num_envs)
        if self._unbuilt is not None:
            self._restore_pieces(self._unbuilt)
        self._starting = np.ones(num_envs, bool)
        self._scored = self.latest = None
        self._open(num_envs)

    def restart(self) -> None:
        """Forget all that was learned, and go on serving the same envs as a new term would."""
        bound, self.steps, self.scale = self._bound, 0, self.weight_at(0)
        self.__post_init__()
        if bound:
            self.bind(*bound)

    def begin(self, obs: Batch, envs: np.ndarray) -> None:
        self._starting[envs] = True

    def score(self, batch: Transitions) -> np.ndarray:
        steps = self._steps(batch, self._starting[batch.envs], np.array([0, len(batch)]))
        steps.deferred = []
        bonus, episodic = self._measure(steps)
        self._scored, self.latest = (batch, steps), (batch, episodic)
        if self.weight is None:
            self.scale = float(self._default_weights(batch, steps))
        return self.scale * bonus

    def update(self, batch: Transitions) -> None:
        if self._scored is None or self._scored[0] is not batch:
            self.score(batch)
        assert self._scored
        (_, steps), self._scored = self._scored, None
        while steps.deferred:
            change, arguments = steps.deferred.pop(0)
            change(*arguments)
        self._starting[batch.envs] = False
        super().update(batch)

    def rescore(self, episodic: np.ndarray, action: Batch, next_obs: Batch, obs: Batch = None) -> np.ndarray:
        """Return what old transitions would earn now, given the episodic factors that they had then."""
        steps = Timesteps.unordered(obs, action, next_obs, np.arange(len(episodic)))
        return self.scale * self._measure(steps, episodic)[0]

    def step_many(self, batch: Transitions, first: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Score and pass many time steps, with the same result as one at a time.

        Args:
            batch: The rows, in time order.
            first: Which rows start an episode.
            bounds: The row at which each time step starts, and then the number of rows.
        """
        steps = self._steps(batch, first, bounds)
        bonus = np.concatenate([self._measure(stretch)[0] for stretch in self._stretches(steps)])
        weights: Factor = self.scale
        if self.weight is None:
            weights = self._default_weights(batch, steps)
        elif callable(self.weight) and not self.frozen:
            weights = np.repeat([self.weight_at(self.steps + row) for row in bounds[:-1].tolist()], np.diff(bounds))
        self.tick(len(batch))
        return weights * bonus

    def weight_at(self, step: int) -> float:
        return _LEAST_STEP_REWARD / 2 if self.weight is None else super().weight_at(step)

    def _default_weights(self, batch: Transitions, steps: Timesteps) -> Factor:
        """Return half the geometric mean of the task's rewards so far, which rare prizes and fines hardly move."""
        sizes = np.fmax(np.abs(batch.reward), _LEAST_STEP_REWARD)
        sizes[batch.terminated] = _LEAST_STEP_REWARD  # the goal must not raise the bonus that competes with it
        return np.exp(self._mean_log_reward(np.log(sizes), steps)) / 2

    def state(self) -> dict[str, SavedState]:
        pieces = self._unbuilt or {name: piece.state() for name, piece in self._pieces.items()}
        return super().state() | {"spaces": self._spaces, "pieces": pieces}

    def restore(self, state: Mapping[str, SavedState]) -> None:
        if state["spaces"] is not None:
            if self._bound:
                self._check_spaces(state["spaces"])
                self._restore_pieces(state["pieces"])
            else:
                self._spaces, self._unbuilt = state["spaces"], state["pieces"]
        super().restore(state)

    def _steps(self, batch: Transitions, first: np.ndarray, bounds: np.ndarray) -> Timesteps:
        obs = batch.obs if self.reads_obs else None
        return Timesteps(obs, batch.action, batch.next_obs, batch.envs, first, bounds, learning=not self.frozen)

    def _check_spaces(self, spaces: str) -> None:
        if self._spaces not in (None, spaces):
            raise RewardsmithError(
                f"The term {self.name!r} cannot serve both {self._spaces}, and {spaces}. Make a new term for each env."
            )

    def _restore_pieces(self, saved: Mapping[str, SavedState]) -> None:
        try:
            for name, piece in self._pieces.items():
                piece.restore(saved[name])
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise RewardsmithError(
                f"The saved state does not fit the term {self.name!r} ({error}). Build the term as it was when saved."
            ) from error
        self._unbuilt = self._scored = None


del Curiosity.weight  # the field's default would hide `Term.weight`, a property


def check_size(value: int, name: str, most: int, least: int = 1) -> int:
    """Return a setting that memory grows with, if it is a whole number within its limits."""
    return int(check_range(check_count(value, name, least), name, least, most))
