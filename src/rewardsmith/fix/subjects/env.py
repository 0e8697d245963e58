"""A Gymnasium env as the subject of a fix."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.audit.diagnose.logs import Relation
from rewardsmith.audit.problem import TASK
from rewardsmith.audit.records import EnvReport
from rewardsmith.audit.run import run_on_env
from rewardsmith.audit.settings import Settings
from rewardsmith.audit.targets import EnvTarget
from rewardsmith.audit.task.reading import Watched, sort_terms, watch
from rewardsmith.audit.task.resolve import ResolvedTask
from rewardsmith.audit.task.spec import AuditSpec
from rewardsmith.audit.task.terms import COMPUTED_KEY, paid_as_logged
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.types import Action, Info, Obs
from rewardsmith.fix.ledger import Anatomy
from rewardsmith.fix.paying.reward import TERM_NAME, EditedReward
from rewardsmith.fix.paying.signals import INNER_KEY, InfoPath, StepSignal, UserCode, numbers_by_path
from rewardsmith.fix.paying.wrapping import with_edits
from rewardsmith.fix.subjects.anatomy import anatomy_of
from rewardsmith.fix.subjects.base import FixSubject
from rewardsmith.gymtools.episode import Policy, Trace
from rewardsmith.gymtools.rng import global_generators_kept
from rewardsmith.gymtools.watchdog import supervised

_SUCCESS_KEY = "rewardsmith_success"


class EnvSubject(FixSubject):
    """A Gymnasium env."""

    def __init__(self, report: EnvReport, target: EnvTarget) -> None:
        self._target, self._spec = target, target.spec
        spec = target.spec
        if any(factor != 1 for factor in spec.factors):
            raise RewardsmithError(
                "NormalizeReward changes what is best in this env, so its terms have no fixed worth. Audit and fix the "
                "env without that wrapper, and put it outside fix.wrap."
            )
        self.code = UserCode(spec.success if callable(spec.success) else None, spec.compute_terms, spec.bonus)
        self._steps_before = sum(len(episode.actions) for episode in spec.earlier)
        self._watched: list[Watched] = []
        super().__init__(report)

    def env_makers(self, reward: EditedReward) -> tuple[Callable[[], gym.Env], Callable[[], gym.Env]]:
        return self._edited_spec(reward).shaped_env, self._spec.task_env

    @property
    def _pays_once(self) -> bool:
        return self._spec.naming == "success"

    @contextmanager
    def _playing(self) -> Iterator[None]:
        try:
            with global_generators_kept(), supervised(), closing(self._spec()) as self._runner:
                self._runner.fresh_resets = self._target.profile.fresh_resets or bool(self._spec.earlier)
                yield
        finally:
            self._spec.shared.put_back()

    def _logged(self, seed: int, policy: Policy, steps: int) -> tuple[Trace, list[Info]]:
        infos: list[Info] = []

        def act(obs: Obs) -> Action:
            infos.append(_numbers(self._runner.info))
            return policy(obs)

        self._watched.append(seen := watch(self._runner, seed, act, steps))
        infos = [*infos[1:], _numbers(self._runner.info)][: len(seen.trace.actions)]
        for info, rewards in zip(infos, seen.trace.rewards, strict=True):
            info[INNER_KEY] = info[_SUCCESS_KEY] = rewards[TASK]
        return seen.trace, infos

    def _anatomy(self, blank: EditedReward) -> Anatomy:
        spec, terms = self._spec, sort_terms(self._spec, self._watched)
        infos = [info for episode in self._episodes for info in episode.steps.infos]
        paths = self._paths_of_terms(infos)
        total = terms.total or spec.reader.total
        scales = {name: total.factor(name) for name in (terms.others if terms.total else self._parts(terms.others))}
        scales |= {name: spec.reader.factor(name) for name in spec.task_terms if name in paths and name not in scales}
        logged = {}
        for name, scale in (scales | dict.fromkeys(terms.added, 1.0)).items():
            path = paths[name]
            if path[0] == COMPUTED_KEY:
                logged[name] = StepSignal("computed", path[1:], scale)
            else:
                logged[name] = StepSignal("info", path, scale, required=all(_has(info, path) for info in infos))
        blank = replace(blank, bonus=tuple(spec.bonus_names), terms_take_obs=self.code.terms_take_obs)
        success = None
        if spec.naming == "success":
            keys = () if callable(spec.success) else [key for key in spec.success if any(key in at for at in infos)]
            success = (
                StepSignal("info", (keys[0],)) if keys else StepSignal("success") if callable(spec.success) else None
            )
        return anatomy_of(
            self._episodes,
            replace(blank, clipped=tuple(scales) if total.clipped else (), old_methods=spec.env.old_methods),
            logged,
            task_terms=[name for name in spec.task_terms if name in logged],
            success=success,
            inner=StepSignal("inner", (INNER_KEY,), required=True) if self._task_is_inside else None,
            has_bonus=self.report.has_bonus,
            code=UserCode(lambda obs, info: info[_SUCCESS_KEY], lambda info: info.get(COMPUTED_KEY, {})),
        )

    def _paths_of_terms(self, infos: Sequence[Mapping[str, Any]]) -> dict[str, InfoPath]:
        """Ask the audit's reader which term each place in `info` is."""
        paths = {path: None for info in infos for path, _ in numbers_by_path(info)}
        return {name: path for path in paths for name in self._spec.reader.numbers(_nested([(path, 1.0)]))}

    def _parts(self, terms: Mapping[str, np.ndarray]) -> list[str]:
        """Of terms that do not add up to the reward, as when a prize is unlogged, return those seen to be in it."""
        reward = np.concatenate([episode.steps.reward for episode in self._episodes])
        paid = {name: self._spec.reader.factor(name) * row for name, row in terms.items()}
        left = reward - sum(paid.values())
        ordinary = ~np.concatenate([episode.steps.terminated for episode in self._episodes])
        explain_most = terms and ordinary.any() and left[ordinary].std() <= 0.5 * reward[ordinary].std()
        return paid_as_logged(paid, reward, ~ordinary) if explain_most else []

    @cached_property
    def _task_is_inside(self) -> bool:
        """Whether the task's reward is that of the innermost env."""
        spec = self._spec
        if spec.naming != "task":
            return spec.naming == "wrappers" and not spec.depth
        with self._playing():
            return self._target.read([self._watched[0].trace], self._problem.seed).relation is not Relation.TWIN

    def _edited_spec(self, reward: EditedReward) -> AuditSpec:
        spec = self._spec
        if not reward.edits:
            return replace(spec, earlier=())
        reader = replace(spec.reader, added=(*spec.reader.added, TERM_NAME))
        edit = partial(_edited_env, reward)
        return replace(spec, edit=edit, reader=reader, terms=(*spec.terms, TERM_NAME), earlier=())

    def _audit(self, reward: EditedReward, settings: Settings) -> EnvReport:
        return run_on_env(partial(ResolvedTask, self._edited_spec(reward), self._target.task), settings, {})


def _edited_env(reward: EditedReward, env: gym.Env, success: Any, terms: Any) -> gym.Env:
    return with_edits(env, reward, UserCode(success if callable(success) else None, terms))


def _numbers(info: Info) -> Info:
    return _nested(list(numbers_by_path(info)))


def _nested(numbers: Sequence[tuple[InfoPath, float]]) -> Info:
    info: Info = {}
    for path, number in numbers:
        inner = info
        for key in path[:-1]:
            inner = inner.setdefault(key, {})
        inner[path[-1]] = number
    return info


def _has(info: Mapping[str, Any], path: InfoPath) -> bool:
    return path[0] in info and (len(path) == 1 or _has(info[path[0]], path[1:]))
