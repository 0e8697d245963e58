"""Callbacks that stop training if it turns out to break a term's guarantee. `learn` adds them by itself."""

import math

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecNormalize

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.shaping.sb3.checks import check_setup
from rewardsmith.shaping.sb3.vec_env import env_assumptions, shaping_wrappers, wrappers

# A new normaliser has seen no spread in the returns, and clips everything. It takes about a discount's horizon of
# steps in each env, and enough steps in all, before its scale means anything.
_SETTLING_STEPS_EACH = 100
_SETTLING_STEPS = 1000


def with_guards(model: BaseAlgorithm, callback: MaybeCallback) -> MaybeCallback:
    """Check the set-up, and return the user's callbacks with the guards that it needs."""
    check_setup(model)
    if not (guards := _guards_for(model)):
        return callback
    if isinstance(callback, list):
        return [*guards, *callback]
    return [*guards, callback if isinstance(callback, BaseCallback) else ConvertCallback(callback)]


def _guards_for(model: BaseAlgorithm) -> list[BaseCallback]:
    guards: list[BaseCallback] = []
    replays = getattr(model, "replay_buffer", None) is not None
    if replays and any(term.keeps_optimal_policy for term in env_assumptions(model.env)):
        guards.append(_FixedPotentialGuard())
    for layer in wrappers(model.env):
        if isinstance(layer, VecNormalize) and layer.norm_reward and math.isfinite(layer.clip_reward):
            safe = [term.name for term in env_assumptions(layer.venv) if term.keeps_optimal_policy]
            if safe:
                guards.append(_ClippingGuard(layer, safe, replays))
    return guards


class _FixedPotentialGuard(BaseCallback):
    """Rewards from two potentials do not telescope, so a replay buffer must never hold both."""

    def _on_training_start(self) -> None:
        self._asks_envs = self.training_env.has_attr("changed_potentials")
        self._changed(forget=self.model.replay_buffer.size() == 0)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if changed := self._changed(forget=False):
            raise RewardsmithError(
                f"The potential {min(changed)!r} has changed its weight or its values, but the replay buffer of "
                f"{type(self.model).__name__} keeps the rewards that it paid before. The mixture could change the "
                "optimal policy. Keep the potential fixed, or train on-policy, as PPO does. To change it between calls "
                "to learn, empty the buffer: model.replay_buffer.reset()."
            )

    def _changed(self, forget: bool) -> set[str]:
        found = [layer.changed_potentials(forget) for layer in shaping_wrappers(self.training_env)]
        if self._asks_envs:
            found += self.training_env.env_method("changed_potentials", forget)
        return set().union(*found)


class _ClippingGuard(BaseCallback):
    """A bonus that is clipped away is still paid back in full, or the reverse."""

    def __init__(self, normalizer: VecNormalize, names: list[str], replays: bool) -> None:
        super().__init__()
        self._normalizer = normalizer
        self._names = names
        self._replays = replays
        self._largest = 0.0  # of the rewards with a bonus in them that the learner will use

    def _on_step(self) -> bool:
        normalizer = self._normalizer
        if not self._replays:  # a replay buffer's rewards are normalised anew whenever they are sampled
            self._largest = 0.0
        sizes = np.abs(normalizer.old_reward)
        limit = normalizer.clip_reward * math.sqrt(normalizer.ret_rms.var + normalizer.epsilon)
        for size, info in zip(sizes.tolist(), self.locals.get("infos", ()), strict=False):
            if size > self._largest and any(map(info.get("reward_terms", {}).get, self._names)):
                self._largest = size
        is_settled = normalizer.ret_rms.count >= max(_SETTLING_STEPS, _SETTLING_STEPS_EACH * normalizer.num_envs)
        if is_settled and self._largest > limit:
            raise RewardsmithError(
                f"VecNormalize clips a shaped reward of size {self._largest:.3g} to {limit:.3g}. The bonuses of "
                f"{' and '.join(map(repr, self._names))} then no longer cancel, and could change the optimal policy. "
                "Pass clip_reward=np.inf to VecNormalize."
            )
        return True
