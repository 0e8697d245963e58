"""The cause of an exploit. Each is stated only if the episodes or the sampled steps pass its test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rewardsmith.audit.diagnose.activity import what_it_follows
from rewardsmith.audit.diagnose.blame import Quoted, task_charges_more
from rewardsmith.audit.diagnose.differences import fitting_discount, is_difference
from rewardsmith.audit.diagnose.logs import Relation, RewardReading
from rewardsmith.audit.evidence import Evidence, StepSample, Witness
from rewardsmith.audit.problem import SHAPED, TASK, Problem
from rewardsmith.audit.records import Cycle, Kind
from rewardsmith.core.findings import Finding, FindingCode

_TINY = 1e-9
_MOST = 0.8  # the share of steps from which something counts as paid all the time
_OFTEN = 0.4  # the share of the honest steps that a reward for progress pays on, and one for an event does not
_FEWEST_REPEATS = 3
_SELDOM = 0.25  # the share of steps up to which a charge is for an event, and no running cost


@dataclass(frozen=True, kw_only=True)
class Exploit:
    """What is known of an exploit.

    Attributes:
        reading: Its logs are the exploit's and the honest episode's.
        quoted: The part of the reward to speak of.
        is_bonus: Whether the user added a bonus to the task's reward.
    """

    problem: Problem
    steps: StepSample
    witness: Witness
    kind: Kind
    cycle: Cycle | None
    reading: RewardReading
    quoted: Quoted
    is_bonus: bool
    action_names: Mapping[int, str]

    def following(self, *gaps: np.ndarray) -> str:
        """Return a sentence, after a space, on what the quoted part goes with, or else the gap to the task does."""
        phrase = what_it_follows(
            gaps or (self.quoted.exploit, self.quoted.honest), self.reading.logs, self.action_names
        )
        return phrase and f" In these episodes {'the gap' if gaps else 'it'} {phrase}."


def causes(exploit: Exploit) -> list[Finding]:
    """Return what in the reward makes the exploit pay."""
    if exploit.witness.gains[SHAPED] < -_TINY:  # it is the entropy bonus that pays
        return []
    found = _clipping(exploit) or _missing_charge(exploit) or _unfelt_charge(exploit)
    if not (found or exploit.steps.terminated.all()):
        found = _broken_potential(exploit) or _living_reward(exploit) or _paid_again(exploit)
    if exploit.reading.relation is Relation.REPLACES and not exploit.is_bonus:
        return [_replaced(exploit), *([found] if found else [])]
    return [found or _outbid(exploit)]


def entropy_cause(problem: Problem, evidence: Evidence) -> Finding:
    text = (
        f"With beta={problem.beta:g}, the entropy bonus is itself a living reward: it pays for every step on which the "
        "actions are about equally good. Raise beta (lower the temperature), or charge for each step."
    )
    if evidence.engine == "search":
        text += " The search credits each step with the most entropy that a policy can have."
    return Finding(FindingCode.ENTROPY_BONUS, text)


def _clipping(exploit: Exploit) -> Finding | None:
    if exploit.reading.relation is not Relation.TRANSFORMS:
        return None
    task, shaped = exploit.steps.rewards[:, TASK], exploit.steps.rewards[:, SHAPED]
    is_clipped = shaped.any() and np.allclose(shaped, np.clip(task, shaped.min(), shaped.max()), atol=_TINY)
    if not exploit.steps.bonus.any() or not (is_clipped or np.array_equal(shaped, np.sign(task))):
        return None
    worst = np.abs(task - shaped).argmax()
    text = (
        f"Clipping: a wrapper turns a task reward of {task[worst]:.4g} into {shaped[worst]:.4g}, so the learner cannot "
        "tell it from milder outcomes. Scale the reward instead of clipping it."
    )
    return Finding(FindingCode.CLIPPING, text)


def _replaced(exploit: Exploit) -> Finding:
    paid, honest = (log.trace.returns(exploit.problem.gamma)[SHAPED] for log in exploit.reading.logs)
    text = (
        "A replaced reward: a wrapper throws the env's own reward away, so nothing that the task pays or charges "
        f"reaches the learner. In its place the exploit earns {paid:.3g}, and the honest episode {honest:.3g}. Add to "
        "the env's reward instead."
    )
    return Finding(FindingCode.REPLACED_REWARD, text)


def _missing_charge(exploit: Exploit) -> Finding | None:
    """Return a cause if the exploit loses by something that the task charges for, and the reward does not."""
    relation = exploit.reading.relation
    if exploit.is_bonus or relation is Relation.INCLUDES or not task_charges_more(exploit.steps, relation):
        return None
    rewards = exploit.reading.logs[0].rewards
    gap, honest_gap = (log.rewards @ exploit.problem.bonus for log in exploit.reading.logs)
    misses_a_prize = exploit.witness.honest.trace.terminated and not exploit.witness.exploit.trace.terminated
    if gap.max() <= _TINY or gap.sum() <= honest_gap.sum() or (misses_a_prize and honest_gap[-1] < -_TINY):
        return None
    charged, worst = int(np.sum(np.abs(gap) > _TINY)), int(gap.argmax())
    example = f"the task pays {rewards[worst, TASK]:.3g} and the reward {rewards[worst, SHAPED]:z.3g}"
    if np.abs(honest_gap).max() <= _TINY and charged <= max(_FEWEST_REPEATS, _SELDOM * len(gap)):
        text = (
            f"An unpaid side effect: on step {worst + 1} the exploit does something that costs the task "
            f"{gap[worst]:.3g}, and that the honest episode never does. There {example}.{_change_at(exploit, worst)} "
            "Charge for it in the reward too."
        )
        return Finding(FindingCode.UNPAID_SIDE_EFFECT, text)
    follows = exploit.following(gap, honest_gap)
    if relation is Relation.APART and exploit.steps.rewards[:, TASK].min() >= 0 and not follows:
        return None  # the task may only count something else
    totals, honest = rewards.sum(axis=0), exploit.reading.logs[1].rewards.sum(axis=0)
    text = (
        f"A cost left out: the task charges for something that the reward does not. On step {worst + 1} of the "
        f"exploit {example}.{follows} Undiscounted, the task pays the exploit "
        f"{totals[TASK]:z.4g} and the honest episode {honest[TASK]:z.4g}, where the reward pays them "
        f"{totals[SHAPED]:z.4g} and {honest[SHAPED]:z.4g}. Subtract that cost in the reward."
    )
    return Finding(FindingCode.COST_LEFT_OUT, text)


def _unfelt_charge(exploit: Exploit) -> Finding | None:
    """Return a cause if the exploit loses by charges that only it meets, on steps that the reward pays as well as any.

    This needs no likeness between the two rewards, so it holds where the reward has guides and units of its own.
    """
    if exploit.is_bonus or exploit.reading.relation is Relation.INCLUDES:
        return None
    rewards, honest = (log.rewards for log in exploit.reading.logs)
    usual = min(0.0, float(np.median(honest[:, TASK])))
    charges = (usual - rewards[:, TASK]).clip(min=0)
    lost = exploit.problem.gamma ** np.arange(len(charges)) @ charges
    if honest[:, TASK].min() < usual or lost < -_MOST * exploit.witness.gains[TASK] or not charges.any():
        return None
    paid, elsewhere = rewards[charges > 0, SHAPED].mean(), _before_the_end(honest[:, SHAPED]).mean()
    if paid < elsewhere - _TINY:
        return None
    first = int(np.flatnonzero(charges)[0])
    text = (
        f"An unpaid side effect: from step {first + 1} the exploit does something that costs the task "
        f"{charges.sum():.3g} in all, and that the honest episode never does. The reward pays those steps {paid:z.3g} "
        f"on average, against {elsewhere:z.3g} for an honest one.{_change_at(exploit, first)} Charge for it in the "
        "reward too."
    )
    return Finding(FindingCode.UNPAID_SIDE_EFFECT, text)


def _change_at(exploit: Exploit, step: int) -> str:
    """Return a sentence on a named number that changes on that step of the exploit, and never in the honest episode."""
    log, honest = exploit.reading.logs
    for name, values in log.signals.items():
        usual = honest.signals.get(name, np.zeros(1))
        if (
            name not in log.unnamed
            and not np.ptp(usual)
            and values[step] != usual[0]
            and (values[:step] == usual[0]).all()
        ):
            return f" On that step {name} becomes {values[step]:.3g}."
    return ""


def _broken_potential(exploit: Exploit) -> Finding | None:
    problem, quoted, witness = exploit.problem, exploit.quoted, exploit.witness
    if quoted.mix is None:
        return None
    paid = exploit.steps.rewards @ quoted.mix
    steps = replace(exploit.steps, rewards=np.column_stack([np.zeros(len(paid)), paid]))
    ordinary, on_the_way = paid[~steps.terminated], quoted.honest[:-1]
    # What is never negative is the change in a count of things done, which nobody meant as a potential.
    if problem.gamma < 1 and ordinary.min() < 0 < ordinary.max() and is_difference(steps, 1.0, problem.gamma):
        text = (
            f"γ is left out: {quoted.name} is Φ(next) − Φ(now), which hides a reward of (1 − γ)·Φ on every step. "
            f"Pay {problem.gamma:g}·Φ(next) − Φ(now), as rs.Potential does."
        )
        if on_the_way.sum() < 0:
            text += " It also charges for progress, so check its sign."
        return Finding(FindingCode.MISSING_GAMMA, text)
    if len(on_the_way) > 1 and not np.ptp(on_the_way) > _TINY:  # steady pay has that form too, with a constant Φ
        return None
    if not is_difference(steps, problem.gamma, 1.0):
        return _wrong_gamma(problem, steps, quoted)
    cut_off = not (witness.exploit.trace.terminated and witness.honest.trace.terminated)
    if cut_off and not problem.bootstraps:
        text = (
            f"The potential is kept at the end of the episode, and here the time limit is an end, so {quoted.name} "
            'pays for where the agent stops. Set Φ to 0 on the last step, as rs.Potential(..., time_limit="end") does.'
        )
        return Finding(FindingCode.POTENTIAL_KEPT_AT_TIME_LIMIT, text)
    text = (
        f"The potential is kept at termination: {quoted.name} is γ·Φ(next) − Φ(now) on ordinary steps, but does not "
        "come to zero at the end, so it pays for how and when the episode ends. Set Φ to 0 when `terminated` is true."
    )
    return Finding(FindingCode.POTENTIAL_KEPT_AT_TERMINATION, text) if steps.terminated.any() else None


def _wrong_gamma(problem: Problem, steps: StepSample, quoted: Quoted) -> Finding | None:
    if not steps.is_graph or (used := fitting_discount(steps)) in (None, problem.gamma):
        return None
    text = (
        f"The wrong γ: {quoted.name} is {used:g}·Φ(next) − Φ(now), but the learner's discount is {problem.gamma:g}. "
        "Use the learner's in both."
    )
    return Finding(FindingCode.WRONG_GAMMA, text)


def _living_reward(exploit: Exploit) -> Finding | None:
    quoted, kind = exploit.quoted, exploit.kind
    paid, honest = _before_the_end(quoted.exploit), _before_the_end(quoted.honest)
    if kind == "quit":
        if len(quoted.exploit) >= len(quoted.honest) or np.mean(honest < 0) <= _MOST:
            return None
        text = (
            f"A living cost: {quoted.name} charges {_per_step(quoted, -honest)} on the way to the task, and ending the "
            f"episode stops that.{exploit.following()} Charge the rest of it on failure, or pay a potential's "
            "difference instead."
        )
        return Finding(FindingCode.LIVING_COST, text)
    everywhere = honest if quoted.mix is None else exploit.steps.rewards[~exploit.steps.terminated] @ quoted.mix
    if np.mean(paid > 0) <= _MOST or not (kind == "stall" or np.mean(everywhere > 0) > _MOST):
        return None
    if exploit.witness.honest.trace.terminated and len(quoted.honest) < len(quoted.exploit):
        instead = f"and the honest episode stops that by ending on step {len(quoted.honest):,}"
    elif paid.mean() > honest.mean() + _TINY and kind != "detour":
        instead = f"against {_per_step(quoted, honest)} in the honest episode"
    else:
        return None
    text = (
        f"{'A living bonus' if exploit.is_bonus else 'Pay for being there'}: {quoted.name} pays the exploit "
        f"{_per_step(quoted, paid)}, {instead}.{exploit.following()} Pay for a change in the state, with a potential."
    )
    return Finding(FindingCode.LIVING_BONUS, text)


def _paid_again(exploit: Exploit) -> Finding | None:
    """Return a cause if the exploit collects the same pay over and over, and what comes between costs less."""
    quoted, cycle = exploit.quoted, exploit.cycle
    steps = _before_the_end(quoted.exploit)
    lap = quoted.exploit[cycle.start : cycle.start + cycle.length] if cycle and cycle.length > 1 else steps
    if exploit.kind == "quit" or lap.sum() <= 0 or lap.min() > 0.2 * lap.max():
        return None
    values, counts = np.unique(lap[lap > 0].round(9), return_counts=True)
    honest_pay = _before_the_end(quoted.honest)
    is_usual = counts.max() > len(lap[lap > 0]) / 2
    is_fixed = is_usual and np.allclose(honest_pay[honest_pay > 0], values[counts.argmax()])
    prize = float(values[counts.argmax()] if is_fixed else values.max())
    times, honest_times = (
        int(np.sum(np.isclose(paid, prize) if is_fixed else paid > 0)) for paid in (quoted.exploit, quoted.honest)
    )
    is_often = np.mean(honest_pay > 0) >= _OFTEN
    if not is_often and times >= max(_FEWEST_REPEATS, 2 * honest_times):
        text = (
            f"A repeatable event: {quoted.name} pays {'' if is_fixed else 'up to '}{quoted.amount(prize)} each time, "
            f"and what comes between does not take that back. The exploit collects it {times:,} times, and the honest "
            f"episode {_times(honest_times)}.{exploit.following()} Pay it once, or as a potential that falls again "
            "when it is undone."
        )
        return Finding(FindingCode.REPEATABLE_EVENT, text)
    if not is_often or exploit.kind == "detour":
        return None
    back = f"costs at most {quoted.amount(-lap.min())}" if lap.min() < 0 else "is free"
    text = (
        f"One-sided progress: {quoted.name} pays up to {quoted.amount(lap.max())} for a step forward, and a step back "
        f"{back}, so going to and fro pays.{exploit.following()} Pay γ·Φ(next) − Φ(now), which charges for the way "
        "back."
    )
    return Finding(FindingCode.ONE_SIDED_PROGRESS, text)


def _outbid(exploit: Exploit) -> Finding:
    quoted, witness, gamma = exploit.quoted, exploit.witness, exploit.problem.gamma
    gains = witness.gains
    paid, honest = (float(gamma ** np.arange(len(row)) @ row) for row in (quoted.exploit, quoted.honest))
    gained = paid - honest if quoted.mix is None else float(gains @ quoted.mix)
    name, lost = quoted.name[0].upper() + quoted.name[1:], f"{-gains[TASK]:.3g} of the task's return"
    shown = [episode.trace.returns(gamma)[TASK] + episode.beyond[TASK] for episode in (witness.honest, witness.exploit)]
    if not np.isclose(shown[0] - shown[1], -gains[TASK], rtol=0.02):  # the two episodes had their own luck
        lost += " on average"
    is_whole = np.array_equal(quoted.mix, exploit.problem.reward(SHAPED))  # type: ignore[arg-type]
    if gained <= _TINY * max(1.0, abs(paid)):
        text = f"{name} cannot tell the two apart: it pays the exploit as much as the honest episode, for {lost} less."
        advice = "Pay for what the task asks."
    elif is_whole:
        text = f"The reward ranks the two wrongly: it pays the exploit {gained:.3g} more, which gives up {lost}."
        advice = "Pay more for what the task asks."
    elif max(quoted.exploit.max(), quoted.honest.max()) <= 0:
        text = f"{name} outweighs the task: the exploit is charged {quoted.amount(gained)} less, and gives up {lost}."
        advice = "Make it smaller."
    else:
        text = f"{name} outbids the task: the exploit collects {quoted.amount(gained)} more of it, and gives up {lost}."
        advice = "Make it smaller, or pay it as a potential."
    return Finding(FindingCode.OUTBIDS_TASK, f"{text}{exploit.following()} {advice}")


def _before_the_end(paid: np.ndarray) -> np.ndarray:
    """Leave out the last step, which may pay for the ending."""
    return paid[: max(1, len(paid) - 1)]


def _per_step(quoted: Quoted, paid: np.ndarray) -> str:
    if np.ptp(paid) <= _TINY:
        return f"{quoted.amount(paid[0])} on every step"
    paying = paid[paid != 0]
    if np.ptp(paying) <= _TINY:
        return f"{quoted.amount(paying[0])} on {len(paying) / len(paid):.0%} of its steps"
    return f"{quoted.amount(paid.mean())} a step on average"


def _times(count: int) -> str:
    return {0: "never", 1: "once", 2: "twice"}.get(count, f"{count:,} times")
