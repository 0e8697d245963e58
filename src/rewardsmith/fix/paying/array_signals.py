"""The signals of a step of a JAX env or an env of tensors, read where the arrays are."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from rewardsmith.audit.task.terms import TermReader
from rewardsmith.core.array_api import Array, flat_rows, like, namespace
from rewardsmith.core.array_steps import ArrayStep
from rewardsmith.fix.paying.signals import InfoPath, StepSignal, StepSource, UserCode, not_logged
from rewardsmith.terms.bonus import outcome_bonus


class ArraySource(StepSource):
    def __init__(self, step: ArrayStep, code: UserCode) -> None:
        self._step, self._code = step, code
        self.xp, self.reward, self.terminated = namespace(step.reward), step.reward, step.terminated

    def logged(self, signal: StepSignal) -> Array:
        step, code = self._step, self._code
        if signal.source == "success":
            assert code.success
            return like(outcome_bonus(code.success, "success").pay((), step)[0] != 0, self.reward)
        if signal.source == "computed":
            computed = outcome_bonus(lambda obs, info: code.computed(obs, info).get(signal.path[0], 0.0), "terms")
            return computed.pay((), step)[0]
        if step.own_terms and (name := _term_name(signal.path)) in step.own_terms:
            return step.own_terms[name] / signal.scale  # it is what was paid, however the audited env logged it
        value = _at(step.info, signal.path)
        if value is None and signal.source == "inner":
            value = step.info.get("task_reward")
        if value is None and signal.required:
            raise not_logged(signal)
        return self.xp.zeros_like(self.reward) if value is None else like(value, self.reward).reshape(-1)

    def observed(self, signal: StepSignal) -> Array:
        return signal.of_observations(self._numbers)

    def action(self, index: int) -> Array:
        return flat_rows(self._step.action)[:, index]

    @cached_property
    def _numbers(self) -> Array:
        return flat_rows(self._step.next_obs)


def _at(info: Any, path: InfoPath) -> Array | None:
    for key in path:
        info = info.get(key) if isinstance(info, Mapping) else None
    return info


def _term_name(path: InfoPath) -> str | None:
    """Return `x` for `reward_x`, `reward/x` or `x` under `reward_terms`."""
    info: Any = None
    for key in reversed(path):
        info = {key: info}
    return next(iter(TermReader().logged(info)), None)
