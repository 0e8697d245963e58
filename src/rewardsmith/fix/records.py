"""The record of a fix."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from rewardsmith.audit.records import EnvReport
from rewardsmith.audit.task.arguments import success_test, term_source
from rewardsmith.audit.task.resolve import bonus_terms
from rewardsmith.core.codec import NOT_SAVED, Json, decode, encode
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.record import Record
from rewardsmith.fix.paying.code import wrapper_code
from rewardsmith.fix.paying.edits import TermEdit
from rewardsmith.fix.paying.reward import EditedReward
from rewardsmith.fix.paying.signals import UserCode
from rewardsmith.fix.paying.simulator import EditedSimulator
from rewardsmith.fix.paying.wrapping import with_edits
from rewardsmith.gymtools.array_envs import is_array_env
from rewardsmith.gymtools.old_style import as_env, is_plain_env, with_old_methods
from rewardsmith.gymtools.workers import AnyEnv, env_kind
from rewardsmith.sim.protocol import Simulator
from rewardsmith.terms.shaper import spare_terms

if TYPE_CHECKING:
    import gymnasium as gym


@dataclass(frozen=True)
class Repaid:
    """One episode under the reward as written, and as edited. Returns are discounted, and stop at any cut-off.

    Attributes:
        start: The seed to reset with.
        before: What each step paid.
        after: What it pays now.
        terms: Each term's return, before and after.
        worth: Its value to the learner, before and after. That counts any entropy bonus, and a guess at what follows a
            cut-off: that a late stretch repeats.
    """

    start: int
    actions: list[Any] = field(repr=False)
    terminated: bool
    task_return: float
    before: list[float] = field(repr=False)
    after: list[float] = field(repr=False)
    terms: Mapping[str, tuple[float, float]] = field(repr=False)
    worth: tuple[float, float] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class TrainingScore:
    """A reward's trial runs, in the last round that it took part in.

    Attributes:
        steps: How long each run was.
        scores: For each seed, the discounted task return over the second half of training.
    """

    steps: int
    scores: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Fix(Record):
    """The result of `rs.fix`: plain data that saves, loads and pickles. Print it, or show it in a notebook.

    Attributes:
        outcome: `"fixed"`; `"unchanged"`, if the reward is best left as it is; or `"failed"`.
        reason: Why it is unchanged or failed, in words, or a remark on the edits.
        reward: The edits, and how they read a step.
        before: The audit of the reward as written.
        report: The audit of the edited reward. An alternative may have none.
        exploit: The bad episode that the reward as written favours most. If the fix failed since no edit separates
            two episodes, it is the worse of those.
        honest: An episode from the same start that does the task.
        alternatives: Other fixes that rank every known episode rightly. If the fix failed, the edit that came nearest,
            if one at least halved the regret.
        training: How it did in trial runs, if there were any.
        audits: How many edited rewards were audited.
        seconds: How long it took to find.
    """

    FORMAT = "fix", 1

    outcome: Literal["fixed", "unchanged", "failed"]
    reason: str = ""
    reward: EditedReward
    before: EnvReport = field(default=None, repr=False, metadata=NOT_SAVED)  # type: ignore[assignment]
    report: EnvReport | None = field(default=None, repr=False, metadata=NOT_SAVED)
    exploit: Repaid | None = field(default=None, repr=False)
    honest: Repaid | None = field(default=None, repr=False)
    alternatives: tuple["Fix", ...] = field(default=(), repr=False, metadata=NOT_SAVED)
    training: TrainingScore | None = None
    audits: int = 0
    seconds: float = field(default=0.0, compare=False)
    user_code: UserCode = field(default_factory=UserCode, repr=False, compare=False, metadata=NOT_SAVED)
    env_makers: "Callable[[EditedReward], tuple[Callable[[], gym.Env], ...]] | None" = field(
        default=None, repr=False, compare=False, metadata=NOT_SAVED
    )

    @property
    def edits(self) -> tuple[TermEdit, ...]:
        """What is changed or added. Every other term stays as it is."""
        return self.reward.edits

    @property
    def code(self) -> str:
        """The source of a Gymnasium wrapper, `Fixed`, that pays the same as `wrap` and needs no rewardsmith."""
        self._refuse_if_failed()
        return wrapper_code(self.reward)

    def wrap(self, env: AnyEnv | Simulator, *, success: Any = None, terms: Any = None, bonus: Any = None) -> Any:
        """Return the env, paying the edited reward. What the edits add is `info["reward_terms"]["fix"]`.

        Args:
            env: Your env as it was audited: any kind that `rs.shape` takes, or a `Simulator`.
            success: The audit's success test, if the fix calls it and was loaded from a file, which holds no code.
            terms: Likewise the audit's `terms` function.
            bonus: Likewise the audit's `bonus`, which is added unless the env pays it already.
        """
        self._refuse_if_failed()
        if isinstance(env, Simulator):
            return EditedSimulator(env, self.reward)
        known = self.user_code
        code = UserCode(
            known.success if success is None else success_test(success),
            known.terms if terms is None else term_source(terms)[1],
            known.bonus if bonus is None else spare_terms(bonus_terms(bonus)),
        )
        for source, name in (("success", "success"), ("computed", "terms")):
            if self.reward.needs(source) and not callable(getattr(code, name)):
                raise RewardsmithError(
                    f"This fix calls the function that the audit had as {name}=, and no file holds code. Pass it "
                    f"again, as fix.wrap(env, {name}=...)."
                )
        if is_plain_env(env) and not hasattr(env, "num_envs") and not is_array_env(env):
            env = as_env(env, "The call")
        elif self.reward.old_methods and env_kind(env) == "single":
            env = with_old_methods(env)
        return with_edits(env, self.reward, code)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "env_makers": None}

    def _refuse_if_failed(self) -> None:
        if self.outcome == "failed":
            raise RewardsmithError(f"No fix was found. {self.reason}")

    def _encoded(self) -> dict[str, Json]:
        others = [encode(other) | {"report": _report_to_json(other.report)} for other in self.alternatives]
        reports = {"before": _report_to_json(self.before), "report": _report_to_json(self.report)}
        return encode(self) | reports | {"alternatives": others}

    @classmethod
    def _decoded(cls, document: dict[str, Json]) -> Self:
        before = _report_from_json(document["before"])
        if before is None:
            raise ValueError("it has no audit")
        first, *others = fixes = [
            replace(decode(cls, content), before=before, report=_report_from_json(content["report"]))
            for content in (document, *document["alternatives"])
        ]
        for fix in fixes:
            fix.reward.check()
        return replace(first, alternatives=tuple(others))


def _report_to_json(report: EnvReport | None) -> Json:
    """Leave out the audit's call, which may spell a bonus or a success test as code."""
    return None if report is None else report._encoded() | {"call": {}}


def _report_from_json(content: Json) -> EnvReport | None:
    return None if content is None else EnvReport._decoded(content)
