"""Shaping for a vector env, be it Gymnasium's or Stable-Baselines3's."""

from collections.abc import Mapping, Sequence
from operator import setitem

import gymnasium as gym
import numpy as np

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import copied, map_leaves, stack, take, unstack
from rewardsmith.core.term import Term
from rewardsmith.core.transitions import Transitions
from rewardsmith.core.types import Action, Batch, EnvStep, Info, Options
from rewardsmith.gymtools.autoreset import Seeds, VectorStep, autoreset_mode
from rewardsmith.gymtools.info_keys import reset_needed, with_rewards
from rewardsmith.gymtools.vector_hooks import HookedVectorEnv, VectorHook
from rewardsmith.gymtools.workers import AnyEnv, Facade, has_single_envs, wrap_each
from rewardsmith.shaping.arrays import ArrayShaping
from rewardsmith.shaping.outer_wrappers import OuterVectorWrappers
from rewardsmith.shaping.potential_changes import PotentialWatch
from rewardsmith.terms.shaper import Shaper


class ShapingHook(VectorHook):
    """Adds terms to the rewards of a vector env of either kind, and reports them in its `info`."""

    def __init__(self, terms: object, observation_space: gym.Space, action_space: gym.Space, num_envs: int) -> None:
        self.shaper = Shaper(terms, observation_space, action_space, num_envs)
        self.watch: PotentialWatch | None = None
        self._observation_space = observation_space
        self._action_space = action_space
        self._obs: Batch = None  # a copy of each env's latest observation
        self._reads_obs = self.shaper.reads_obs

    def on_arrays(self) -> ArrayShaping:
        return ArrayShaping(self.shaper.terms, self._action_space)

    def apply(self, step: VectorStep) -> None:
        shown = _as_batch(self._observation_space, step.obs)
        if step.actions is not None:
            task = np.array(step.rewards, np.float64)
            bonuses = self._bonuses(step, shown, task)
            shaped = sum(bonuses.values(), task) if bonuses else task.copy()
            if not isinstance(step.info, dict):  # as a `VecEnv` has one for each env
                step.rewards = shaped.astype(np.promote_types(step.rewards.dtype, np.float32))
                step.info = _each_with_rewards(step.info, task, bonuses)
            else:
                step.rewards = shaped
                step.info = _all_with_rewards(step.info, task, bonuses, step.real)
        if len(step.started):
            self._obs = copied(shown)
            self.shaper.begin(take(self._obs, step.started), step.started)
        if self.watch:
            self.watch.arrive(next(iter(unstack(shown))))

    def _bonuses(self, step: VectorStep, shown: Batch, task: np.ndarray) -> dict[str, np.ndarray]:
        """Return each term's bonus for every env, which is zero for those that took no scored step."""
        if self._obs is None:
            raise reset_needed()
        obs, self._obs = self._obs, copied(shown)
        if len(step.replaced):
            _put_final_rows(self._obs, step)
        actions = _as_batch(self._action_space, step.actions)
        scored = step.real
        if (unscored := step.unscored()) is not None:
            scored = scored & (step.terminated | step.truncated | ~unscored)
        envs = scored.nonzero()[0]
        if len(envs) == len(scored):
            outcome = task, step.terminated, step.truncated
            return self.shaper.step(Transitions(obs, actions, self._obs, *outcome, envs, step.step_infos(envs)))
        if not len(envs):
            return {name: np.zeros(len(scored)) for name in self.shaper.terms}
        left = take(obs, envs) if self._reads_obs else None
        outcome = task[envs], step.terminated[envs], step.truncated[envs]
        batch = Transitions(left, take(actions, envs), take(self._obs, envs), *outcome, envs, step.step_infos(envs))
        bonuses = self.shaper.step(batch)
        for name, bonus in bonuses.items():
            bonuses[name] = np.zeros(len(scored))
            bonuses[name][envs] = bonus
        return bonuses


class ShapedVectorEnv(HookedVectorEnv):
    """A Gymnasium vector env with terms added to its rewards. See `rs.shape`."""

    def __init__(self, env: gym.vector.VectorEnv, terms: object) -> None:
        hook = ShapingHook(terms, env.single_observation_space, env.single_action_space, env.num_envs)
        super().__init__(env, hook)
        self.shaper = hook.shaper
        if self.terms and autoreset_mode(env) is gym.vector.AutoresetMode.SAME_STEP:
            keep_final_observations(env)
        settles = any(term.time_limit == "end" for term in self.terms.values())
        self._outer = OuterVectorWrappers(env.num_envs) if settles else None

    @property
    def terms(self) -> dict[str, Term]:
        """The live terms, by their names in `info["reward_terms"]`."""
        return self.shaper.terms

    def reset(self, *, seed: Seeds = None, options: Options = None) -> tuple[Batch, Info]:
        obs, info = super().reset(seed=seed, options=options)
        if not isinstance(info, dict):
            raise RewardsmithError("The vector env's info is not a dict. Put DictInfoToList outside rs.shape.")
        if self._outer:
            self._outer.note_reset(self)
        return obs, info

    def step(self, actions: Batch) -> tuple[Batch, np.ndarray, np.ndarray, np.ndarray, Info]:
        if self._driver:
            return super().step(actions)
        self._hook.apply(step := self._reader.step(self.env, actions))
        if self._outer:
            self._outer.ended = step.terminated | step.truncated
        return step.obs, step.rewards, step.terminated, step.truncated, step.info


class _CopyFinalObservation(gym.Wrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def step(self, action: Action) -> EnvStep:
        result = self.env.step(action)
        return (copied(result[0]), *result[1:]) if result[2] or result[3] else result


def keep_final_observations(vector_env: AnyEnv) -> None:
    """Stop an env that reuses its observation array from overwriting its last one, by a reset in the same step."""
    if has_single_envs(vector_env):
        wrap_each(vector_env, _copying_final_observation)


def _copying_final_observation(env: gym.Env) -> gym.Env:
    copies = isinstance(env.env if isinstance(env, Facade) else env, _CopyFinalObservation)
    return env if copies or isinstance(env.observation_space, gym.spaces.Discrete) else _CopyFinalObservation(env)


def _put_final_rows(batch: Batch, step: VectorStep) -> None:
    """Make the envs that have already reset show their last observations."""
    for env in step.replaced.tolist():
        if isinstance(batch, np.ndarray):
            batch[env] = step.final_obs(env)
        else:
            map_leaves(lambda leaf, row: setitem(leaf, env, row), batch, step.final_obs(env))  # noqa: B023


def _each_with_rewards(infos: Sequence[Info], task: np.ndarray, bonuses: Mapping[str, np.ndarray]) -> list[Info]:
    rows: list[dict[str, float]] = [{} for _ in infos]
    for name, bonus in bonuses.items():
        for row, value in zip(rows, bonus.tolist(), strict=True):
            row[name] = value
    return list(map(with_rewards, infos, task.tolist(), rows))


def _as_batch(space: gym.Space, values: Batch) -> Batch:
    """Return Gymnasium's batch of `space` with an array for each leaf: it keeps text in tuples."""
    if isinstance(values, np.ndarray):
        return values
    if isinstance(space, gym.spaces.Dict):
        return {name: _as_batch(part, values[name]) for name, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(_as_batch, space, values))
    return stack(values) if isinstance(values, list | tuple) else np.asarray(values)


def _all_with_rewards(info: Info, task: np.ndarray, bonuses: Mapping[str, np.ndarray], rows: np.ndarray) -> Info:
    """Return a vector `info` with the rewards' parts, for the envs in the mask `rows`."""
    info = {**info}
    if "final_info" in info:
        ended, final = info["_final_info"], info["final_info"]
        share = ended.astype(np.float64)  # other rows hold zero, as in any vector info
        info["final_info"] = _all_with_rewards(final, task * share, {k: v * share for k, v in bonuses.items()}, ended)
        if "reward_terms" in final:  # the sub-envs have terms too, and those that ended reported only here
            inner: Info = {"task_reward": task, "reward_terms": {}} | info
            info["task_reward"] = np.where(ended, final.get("task_reward", task), inner["task_reward"])
            info["reward_terms"] = {
                name: np.where(ended, value, inner["reward_terms"].get(name, value))
                for name, value in final["reward_terms"].items()
            }
    if "reward_terms" not in info or "task_reward" not in info:
        info["task_reward"] = task
    terms = info["reward_terms"] = {**info.get("reward_terms", {})}
    for name, bonus in bonuses.items():
        terms[name] = terms[name] + bonus if name in terms else bonus
        terms["_" + name] = rows
    info["_task_reward"] = info["_reward_terms"] = rows
    return info
