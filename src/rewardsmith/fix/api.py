"""`rs.fix`."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from rewardsmith.audit.records import EnvReport
from rewardsmith.audit.runs.records import RunReport
from rewardsmith.audit.targets import EnvTarget
from rewardsmith.compare.trainers import TABULAR, make_trainer
from rewardsmith.core.budget import Progress
from rewardsmith.core.errors import RewardsmithError, check_count, check_range
from rewardsmith.core.report import Report
from rewardsmith.fix.records import Fix
from rewardsmith.fix.search import FixSearch
from rewardsmith.fix.subjects.base import FixSubject
from rewardsmith.fix.subjects.env import EnvSubject
from rewardsmith.fix.subjects.simulator import SimulatorSubject
from rewardsmith.fix.trials import raced
from rewardsmith.gymtools.sources import EnvSource

_LEAST_SECONDS, _TIMES_THE_AUDIT = 30.0, 3


def fix(
    report: Report,
    *,
    learner: str | Callable[..., object] | None = None,
    steps: int = 100_000,
    options: Mapping[str, Any] | None = None,
    seeds: int = 3,
    jobs: int = 1,
    cluster: object = None,
    seconds: float | None = None,
    progress: Progress | None = None,
) -> Fix:
    """Find the smallest edit to a reward under which its exploit no longer pays, and that still guides.

    Each edit is audited as the reward was. `fix.outcome` says whether one survived.

    Args:
        report: The audit of the reward, or of a run with `env=`. It must still hold its env, unlike a loaded one.
        learner: To choose among the surviving edits, and the reward as written, by training: a learner as for
            `rs.compare`.
        steps: The length of a full trial run. Every candidate first gets a third of that.
        options: Keyword arguments for the learner.
        seeds: How many full runs each of the best candidates gets.
        jobs: The number of worker processes for those runs, or -1 for one on each core.
        cluster: A Dask scheduler's address, or a Dask cluster or client, to run them on instead.
        seconds: About how long to look for an edit, training apart. The default is three times as long as the audit
            took, and at least 30.
        progress: Called now and then with what is happening and the fraction of `seconds` that has gone.

    Raises:
        RewardsmithError: For a mistake in the call or an error in the env.
    """
    if learner is None and (options or cluster is not None):
        raise RewardsmithError('options= and cluster= are for trial runs. Name the learner too, as learner="ppo".')
    steps, seeds = check_count(steps, "steps"), check_count(seeds, "seeds")
    seconds = None if seconds is None else check_range(seconds, "seconds", above=True)
    subject = subject_of(report.env_report if isinstance(report, RunReport) else report)
    report = subject.report
    search = FixSearch(subject, seconds or max(_LEAST_SECONDS, _TIMES_THE_AUDIT * report.seconds), progress)
    written = search.record(())
    if learner is not None:  # a mistake here should not wait for the audits
        options = dict(options or {})
        if isinstance(learner, str) and learner in TABULAR:
            options.setdefault("time_limit", written.reward.time_limit)
        make_trainer(learner, written.reward.gamma, options)
        subject.env_makers(written.reward)
    first = search.first()
    if first.outcome == "failed" or (learner is None and first.outcome == "unchanged"):
        return search.finished(first, first.alternatives)
    others = search.others(first, audited=learner is not None)
    if learner is None:
        return search.finished(first, others)
    candidates = [first, *others, *([written] if first.edits else [])]
    best, *rest = raced(candidates, steps, seeds, learner=learner, options=options, jobs=jobs, cluster=cluster)
    if not best.edits:
        best = replace(
            best, reason=f"No edit trained better than the reward as written, which audits as {report.verdict}."
        )
    return search.finished(best, rest)


def fixed_variant(report: Report, time_limit: str) -> dict[str, EnvSource]:
    """Return the default fix of an unsafe reward as a variant for `rs.compare`, or warn that there is none."""
    if report.verdict != "unsafe":
        return {}
    try:
        found = fix(report)
        reason = found.reason
    except RewardsmithError as error:  # the other variants can still be compared
        found, reason = None, str(error)
    if found and found.edits and found.env_makers:
        return {"fixed": found.env_makers(replace(found.reward, time_limit=time_limit))[0]}
    warnings.warn(f"No fix is among the rewards compared. {reason}", stacklevel=4)
    return {}


def subject_of(report: Report) -> FixSubject:
    """Return what a report is about."""
    if not isinstance(report, EnvReport):
        raise RewardsmithError(
            f"rs.fix takes the report of an env's audit, but got {report!r:.60}. Call rs.fix(rs.audit(env, ...))."
        )
    if report.followup is None:
        raise RewardsmithError("This report was loaded or copied, and so has no env to fix. Run the audit again.")
    target = report.followup.audited.target
    return EnvSubject(report, target) if isinstance(target, EnvTarget) else SimulatorSubject(report, target)
