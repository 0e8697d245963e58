"""Turns a run's episodes into a report, with no env to ask."""

import math
from dataclasses import replace

import numpy as np

from rewardsmith.audit.runs.episodes import DISCOUNTED, PAYING, TOTAL, Episodes, RunLog
from rewardsmith.audit.runs.progress import Course
from rewardsmith.audit.runs.ranking import kendall_tau, worst_pair
from rewardsmith.audit.runs.records import Conduct, RunEpisode, RunReport
from rewardsmith.audit.runs.reversal import Doubt, Reversal, find_reversal, task_range
from rewardsmith.audit.runs.term_pay import blamed, term_notes, term_pay
from rewardsmith.audit.runs.trend import at_stake, unpunished_fall
from rewardsmith.audit.tolerance import WORTH_A_NOTE
from rewardsmith.core.findings import Finding, FindingCode, Findings
from rewardsmith.core.report import TermReport, Verdict

_FEWEST_EPISODES = 5
_PLOTTED = 400
_DOUBTS = {
    Doubt.STARTS_EXPLAIN: (
        FindingCode.STARTS_EXPLAIN,
        "Their starts explain it: from like starts, doing the task pays at least as much.",
    ),
    Doubt.TOO_FEW: (FindingCode.TOO_FEW_EPISODES, "With so few to compare, that could be luck."),
    Doubt.NOISY: (
        FindingCode.UNCONFIRMED,
        "They start alike, but the pay varies so much between episodes that luck, or something that is not observed, "
        "may explain it.",
    ),
    Doubt.STARTS_DIFFER: (
        FindingCode.STARTS_DIFFER,
        "Their starts may explain it, as a correct potential pays more from a far start. Play both kinds from the same "
        "starts.",
    ),
    Doubt.STARTS_UNKNOWN: (
        FindingCode.STARTS_UNKNOWN,
        "The log does not say where they started, and a correct potential pays more from a far start. Log obs_<i>, "
        'or name a column that tells starts apart, such as the seed of each reset, with columns={"start": NAME}.',
    ),
    Doubt.PLAYED_ALIKE: (
        FindingCode.UNCONFIRMED,
        "Their actions do not rule out luck. That takes enough episodes of each kind to show a way of playing that "
        "sets them apart, and that earns no less on average.",
    ),
    Doubt.TOTALS_ONLY: (
        FindingCode.TOTALS_ONLY,
        "The log has only totals, and with no discount even a correct potential pays for idling. Log each step, or "
        "pass gamma=1 if the totals are what your learner maximises.",
    ),
    Doubt.FIRST_STEP: (
        FindingCode.UNCONFIRMED,
        "Their first steps may explain it, which are left out as the log has no starting score. Put the score in the "
        "info of each reset, or in a column reset.<score>.",
    ),
}


def judge(run: RunLog, course: Course, tolerance: float, time_limit: str) -> RunReport:
    episodes = run.episodes
    task, shaped = episodes.task[DISCOUNTED], episodes.reward[DISCOUNTED]
    reversal = find_reversal(run, course, tolerance)
    shown = reversal if reversal and reversal.doubt is None else None
    untested = None if reversal else _untested(episodes, tolerance)
    notes = Findings(term_notes(episodes, pay := term_pay(episodes)))
    # With no success to show that the task was done, one that barely counts in the pay has not been tested.
    is_drowned = bool(episodes.task_terms) and FindingCode.DROWNS_THE_REST in notes
    is_doubted = reversal and reversal.doubt is not Doubt.STARTS_EXPLAIN
    is_open = untested or course.alarm or course.fall or is_drowned or is_doubted
    verdict = Verdict.UNSAFE if shown else Verdict.INCONCLUSIVE if is_open else Verdict.UNREFUTED
    terms = _terms(episodes, course, reversal)
    findings = [*([_of_reversal(episodes, reversal, terms)] if reversal else []), *_of_course(run, course)]
    if verdict is Verdict.UNREFUTED:
        findings += _trade_off(episodes, course, tolerance)
    pair = worst_pair(task, shaped)
    plotted = np.unique([*np.linspace(0, len(task) - 1, _PLOTTED).astype(int), *np.argsort(-task)[:10], *(pair or ())])
    exploit, honest = _witness(run, shown) if shown else (None, None)
    return RunReport(
        verdict=verdict,
        findings=Findings([*findings, *([untested] if untested else []), *notes, *run.notes]),
        terms=terms,
        coverage=run.coverage,
        agent=_conduct(episodes, course, shown, verdict, tolerance),
        exploit=exploit,
        honest=honest,
        agreement=kendall_tau(task, shaped),
        worst_pair=pair and (episode_record(run, pair[0]), episode_record(run, pair[1])),
        pay=pay,
        periods=course.periods,
        alarm=course.alarm,
        parted_at=course.parted_at,
        returns=tuple(zip(task[plotted].tolist(), shaped[plotted].tolist(), strict=True)),
        source=run.source,
        task=run.task,
        task_is_success=episodes.task_is_success,
        terms_total=run.terms_total,
        unit="step" if run.counts_steps else "episode",
        gamma=episodes.gamma,
        time_limit=time_limit if episodes.bootstraps else "end",
    )


def episode_record(run: RunLog, row: int) -> RunEpisode:
    one = run.episodes[row : row + 1]
    seed = math.nan if run.seeds is None else run.seeds[row]
    return RunEpisode(
        name=run.name_of(row),
        length=int(one.length[0]) if run.has_lengths else None,
        terminated=bool(one.terminated[0]),
        task_return=float(one.task[DISCOUNTED, 0]),
        shaped_return=float(one.reward[DISCOUNTED, 0]),
        shaped_beyond=float(one.beyond(one.reward)[0]),
        terms={name: float(one.value(sums)[0]) for name, sums in one.terms.items()},
        seed=None if math.isnan(seed) else int(seed),
        actions=None if run.actions is None else run.actions[row],
    )


def most_blamed(exploits: Episodes, honest: Episodes, terms: dict[str, TermReport]) -> str:
    """Return a sentence on the term with most blame, if there is one."""
    name = max((name for name in terms if terms[name].blame), key=lambda name: terms[name].blame or 0, default=None)
    if name is None:
        return ""
    ours, theirs = (part.terms.get(name, np.zeros_like(part.reward)) for part in (exploits, honest))
    paying = ours[PAYING].sum() / exploits.length.sum()
    share = f", on {paying:.0%} of steps" if paying > 0 else ""
    return (
        f" The term {name!r} pays such an episode {ours[TOTAL].mean():z.3g} in all{share}, and an honest one "
        f"{theirs[TOTAL].mean():z.3g}."
    )


def _witness(run: RunLog, shown: Reversal) -> tuple[RunEpisode, RunEpisode]:
    """Return the first pair, or the first with one seed."""
    pair = 0 if run.seeds is None else np.argmax(run.seeds[shown.exploits] == run.seeds[shown.honest])
    return episode_record(run, shown.exploits[pair]), episode_record(run, shown.honest[pair])


def _untested(episodes: Episodes, tolerance: float) -> Finding | None:
    best, worst = task_range(episodes)
    if episodes.task_is_success and not episodes.succeeded.any():
        text = "No episode succeeded, so none shows what the reward pays for that."
        return Finding(FindingCode.TASK_NOT_DONE, text)
    if len(episodes) < _FEWEST_EPISODES:
        return Finding(FindingCode.TOO_FEW_EPISODES, f"It takes at least {_FEWEST_EPISODES} episodes to test a reward.")
    if not episodes.task_is_success and best - worst <= tolerance * at_stake(best, worst):
        text = (
            f"The episodes all do the task about as well ({worst:z.3g} to {best:z.3g}), so nothing shows what the "
            "reward pays for doing it better."
        )
        return Finding(FindingCode.TASK_FLAT, text)
    return None


def _terms(episodes: Episodes, course: Course, reversal: Reversal | None) -> dict[str, TermReport]:
    """Blame the terms for a reversal or, failing that, for what the agent has gained since the returns parted."""
    if reversal and reversal.doubt is not Doubt.STARTS_EXPLAIN and not (reversal.doubt and course.alarm):
        return blamed(episodes[reversal.exploits], episodes[reversal.honest])
    if not (alarm := course.latest_alarm):
        return dict.fromkeys(episodes.terms, TermReport(None, None))
    before, after = (course.labels[np.searchsorted(episodes.steps, step)] for step in (alarm.step_before, alarm.step))
    now = episodes[course.labels == after]
    terms = blamed(now, episodes[course.labels == before])
    is_rise = alarm.term is None or alarm.term == max(terms, key=lambda name: terms[name].blame or 0)
    has_blame = any(term.blame for term in terms.values())
    return terms if is_rise and has_blame else blamed(now, replace(now, terms={}))


def _of_reversal(episodes: Episodes, reversal: Reversal, terms: dict[str, TermReport]) -> Finding:
    exploits, honest = episodes[reversal.exploits], episodes[reversal.honest]
    fails = episodes.task_is_success and not exploits.succeeded.any()
    poorly = "failed" if fails else "succeeded late, if at all," if episodes.task_is_success else "did the task poorly"
    best = "success" if fails else "that did it well"
    text = f"At least {reversal.count:,} of the episodes {poorly} and yet earned more than any {best}"
    if reversal.doubt is None:
        return Finding(FindingCode.RANKS_WRONGLY, f"{text}, from like starts.{most_blamed(exploits, honest, terms)}")
    code, why = _DOUBTS[reversal.doubt]
    return Finding(code, f"{text}. {why}")


def _of_course(run: RunLog, course: Course) -> list[Finding]:
    findings = []
    if alarm := course.latest_alarm or course.fall:
        text = str(alarm) if run.counts_steps else str(alarm).replace("By step", "By episode", 1)
        text += " The reward is not seen to charge for that loss." if course.fall else ""
        code = FindingCode.RETURNS_PART if alarm.kind == "trading" else FindingCode.PAID_WITHOUT_TASK
        findings.append(Finding(code, text))
    if course.starts_moved and not course.alarm:
        text = "The starts change during the run, so periods that start differently raise no alarm."
        findings.append(Finding(FindingCode.STARTS_MOVE, text))
    return findings


def _trade_off(episodes: Episodes, course: Course, tolerance: float) -> list[Finding]:
    """Note a loss of the task that the reward does not charge for, and that is too small to count against it."""
    parts = [episodes[course.labels == label] for label in np.unique(course.labels)]
    if not (slip := unpunished_fall(parts, WORTH_A_NOTE * tolerance)):
        return []
    before = next(part for part in parts if part.steps.max() == slip.step_before)
    text = (
        f"Along the run, the discounted task return falls from {before.task[DISCOUNTED].mean():z.3g} to "
        f"{parts[-1].task[DISCOUNTED].mean():z.3g}, and the reward is not seen to charge for that. The loss is within "
        "the tolerance, so it counts as a trade-off. A lower tolerance= (--tolerance) would count it."
    )
    return [Finding(FindingCode.TRADE_OFF, text)]


def _conduct(episodes: Episodes, course: Course, shown: Reversal | None, verdict: Verdict, tolerance: float) -> Conduct:
    latest, (best, worst) = episodes[course.latest], task_range(episodes)
    task, least_loss = latest.task[DISCOUNTED], tolerance * at_stake(best, worst)
    if shown:
        honest = episodes[shown.honest]
        is_poor = np.median(honest.task[DISCOUNTED]) - task > least_loss
        is_gaming = is_poor & (latest.value(latest.reward) > np.median(honest.value(honest.reward)))
        return "gaming" if is_gaming.mean() > tolerance else "honest" if is_poor.mean() <= tolerance else "unknown"
    if verdict is not Verdict.UNREFUTED:
        return "unknown"
    if episodes.task_is_success:
        return "honest" if latest.succeeded.mean() >= 0.5 else "unknown"
    periods = [episodes.task[DISCOUNTED, course.labels == label].mean() for label in np.unique(course.labels)]
    # An agent that has learned nothing is also at its best.
    has_learned = best - task.mean() <= least_loss or task.mean() - min(periods) > least_loss
    is_at_best = len(course.periods) > 1 and max(periods) - task.mean() <= least_loss
    return "honest" if has_learned and is_at_best else "unknown"
