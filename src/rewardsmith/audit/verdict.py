"""Turns an engine's evidence into a report."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rewardsmith.audit.diagnose.activity import activity, notable_signals
from rewardsmith.audit.diagnose.behaviour import describe
from rewardsmith.audit.diagnose.blame import has_bonus, shares, term_gains, term_mixes, terms_like_the_task, to_quote
from rewardsmith.audit.diagnose.causes import Exploit, causes, entropy_cause
from rewardsmith.audit.diagnose.faults import faults, tempts_to_quit
from rewardsmith.audit.diagnose.logs import EpisodeLog, Relation, RewardReading
from rewardsmith.audit.evidence import Audited, Evidence, StepSample, ValuedEpisode
from rewardsmith.audit.followup import Followup
from rewardsmith.audit.problem import SHAPED, TASK, Problem
from rewardsmith.audit.records import EnvReport, Episode
from rewardsmith.audit.targets import EnvTarget
from rewardsmith.core.budget import Budget
from rewardsmith.core.codec import Json
from rewardsmith.core.findings import Finding, FindingCode, Findings
from rewardsmith.core.report import TermReport, Verdict

_NOT_DONE = Finding(
    FindingCode.TASK_NOT_DONE,
    "No behaviour that does the task was found, so there was nothing for an exploit to beat. Check how the task is "
    "named, allow more steps, or pass honest= (--honest): a policy, a model or demonstrations.",
)
_POTENTIAL_BASED = Finding(
    FindingCode.POTENTIAL_BASED,
    "The bonus is exactly potential-based: every behaviour earns the same discounted total from it.",
)


def make_report(
    audited: Audited, steps: StepSample | None, followup: Followup, call: Mapping[str, Json], budget: Budget
) -> EnvReport:
    """Return the report. For an audit that was interrupted, it leaves out whatever takes more work."""
    target, problem, evidence = audited.target, audited.problem, audited.evidence
    spec = target.spec if isinstance(target, EnvTarget) else None
    witness, finished = evidence.witness, not evidence.has(FindingCode.INTERRUPTED)
    kind, cycle = describe(witness) if witness else (None, None)
    flaws = list(faults(problem, evidence, steps, earlier_episodes=len(spec.earlier) if spec else 0))
    findings = [finding for finding, _ in flaws]
    episodes = (witness.exploit, witness.honest) if witness else ()
    traces = [episode.trace for episode in episodes]
    reading = (
        target.read(traces, problem.seed) if finished else RewardReading(list(map(EpisodeLog, traces)), Relation.TWIN)
    )
    is_bonus = steps is not None and has_bonus(problem, evidence, steps, reading.relation)
    if steps and is_bonus and reading.relation is Relation.APART:
        reading = replace(reading, task_terms=reading.task_terms | terms_like_the_task(problem, steps))
    is_signed = is_bonus or reading.relation is Relation.INCLUDES
    gains = term_gains(problem, witness, reading, is_signed) if witness and steps else {}
    is_explained = any(finding.code is FindingCode.POTENTIAL_ZEROED_AT_TRUNCATION for finding in findings)
    if witness and kind and steps and not (evidence.potential_based or is_explained):
        exploit = Exploit(
            problem=problem,
            steps=steps,
            witness=witness,
            kind=kind,
            cycle=cycle,
            reading=reading,
            quoted=to_quote(problem, reading, shares(gains, is_signed), is_bonus),
            is_bonus=is_bonus,
            action_names=target.action_names,
        )
        findings += causes(exploit)
        if any(finding.code is FindingCode.UNPAID_SIDE_EFFECT for finding in findings):
            gains = {}  # what is to blame is a term that the reward lacks
    findings = _with_notes(findings, audited, steps) + target.notes(episodes if finished else ())
    findings += evidence.cautions
    is_settled = spec is None or all(factor == 1 for factor in spec.factors)
    verdict = _verdict(evidence, may_be_safe=is_settled and not any(bars_proof for _, bars_proof in flaws))
    safe_weight = _safe_weight(problem, evidence) if steps and not problem.beta else None
    return EnvReport(
        verdict=verdict,
        kind=kind,
        regret=float(witness.regret) if witness else 0.0,
        exploit=episode_record(witness.exploit, problem.gamma, *reading.logs) if witness else None,
        honest=episode_record(witness.honest, problem.gamma, *reading.logs[::-1]) if witness else None,
        earlier=spec.earlier if spec else (),
        weights=(spec.weights or ()) if spec else (),
        cycle=cycle,
        interval=witness.interval if witness else None,
        findings=Findings(findings),
        safe_weight=safe_weight,
        has_bonus=is_bonus,
        terms=_terms(audited, steps, reading, gains, is_signed, safe_weight) if steps else {},
        terms_total=reading.total,
        engine=evidence.engine,
        coverage=evidence.coverage,
        env=target.name,
        task=target.task,
        gamma=problem.gamma,
        time_limit=problem.time_limit,
        beta=problem.beta,
        seed=problem.seed,
        action_names=target.action_names,
        call=call,
        seconds=time.time() - budget.began,
        followup=followup,
    )


def _verdict(evidence: Evidence, may_be_safe: bool) -> Verdict:
    if evidence.witness:
        return Verdict.UNSAFE
    if evidence.is_open or not evidence.task_done:
        return Verdict.INCONCLUSIVE
    return Verdict.SAFE if evidence.proved and may_be_safe else Verdict.UNREFUTED


def _with_notes(found: list[Finding], audited: Audited, steps: StepSample | None) -> list[Finding]:
    problem, evidence, witness = audited.problem, audited.evidence, audited.evidence.witness
    findings = list(found)
    if witness and problem.beta and (witness.gains[SHAPED] < 0 or evidence.engine == "search"):
        findings.insert(0, entropy_cause(problem, evidence))
    if evidence.potential_based and steps and steps.bonus.any():
        findings.append(_POTENTIAL_BASED)
    if not evidence.task_done and not witness and steps:
        findings.insert(0, _NOT_DONE)
    if steps and not (witness or evidence.is_open or evidence.looks_potential_based) and evidence.task_done:
        findings += tempts_to_quit(steps)
    return findings


def _safe_weight(problem: Problem, evidence: Evidence) -> float | None:
    """Return it only where it agrees with the verdict. The two can part where a regret was not borne out."""
    weight = math.inf if evidence.potential_based else evidence.safe_weight(problem.bonus)
    if weight is None or (not evidence.witness and (evidence.is_open or not evidence.task_done)):
        return None
    is_contrary = weight > 1 if evidence.witness else weight < 1 - 1e-6
    return None if is_contrary else weight


def _terms(
    audited: Audited,
    steps: StepSample,
    reading: RewardReading,
    gains: Mapping[str, float],
    is_signed: bool,
    whole: float | None,
) -> Mapping[str, TermReport]:
    """A term has a safe weight only if the reward is the task's plus the terms. `whole` is that of their sum."""
    mixes, blame = term_mixes(audited.problem, steps, reading, is_signed), shares(gains, is_signed)
    names = list(gains or mixes)

    def safe_weight(name: str) -> float | None:
        if whole is None or not is_signed or name not in mixes:
            return None
        return whole if len(mixes) == 1 else audited.evidence.safe_weight(mixes[name])

    return {name: TermReport(safe_weight(name), blame.get(name)) for name in names}


def episode_record(episode: ValuedEpisode, gamma: float, log: EpisodeLog, other: EpisodeLog | None = None) -> Episode:
    """Return an episode as a report keeps it, described alone or by how it differs from the `other`."""
    signals = notable_signals([log] if other is None else [log, other])
    trace, rewards = episode.trace, np.array(episode.trace.rewards)
    returns = trace.returns(gamma)
    return Episode(
        seed=trace.seed,
        actions=list(trace.actions),
        task_return=float(returns[TASK]),
        shaped_return=float(returns[SHAPED]),
        terminated=trace.terminated,
        task_beyond=float(episode.beyond[TASK]),
        shaped_beyond=float(episode.beyond[SHAPED]),
        task_rewards=rewards[:, TASK].tolist(),
        shaped_rewards=rewards[:, SHAPED].tolist(),
        terms={name: values.tolist() for name, values in log.terms.items()},
        signals={name: log.signals[name].tolist() for name in signals},
        summary=activity(log, other),
        observations=trace.observations,
    )
