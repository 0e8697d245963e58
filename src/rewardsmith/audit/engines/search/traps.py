"""Tells whether a behaviour that is no exploit may still hold a learner."""

import numpy as np

from rewardsmith.audit.engines.search.candidates import Candidates
from rewardsmith.audit.engines.search.completion import Candidate
from rewardsmith.audit.problem import SHAPED
from rewardsmith.core.findings import Finding, FindingCode

_TRAP_SHARE = 0.35  # of what the best behaviour gains over random play


def trap_notes(start: Candidates) -> list[Finding]:
    """Return a note if a behaviour that forfeits the task earns much of what the best one does."""
    idler = start.best_idler()
    if idler is None or idler[1] < _TRAP_SHARE or start.same_bonus:
        return []
    trap, best = idler[0], start.exploit.value(start.shaped)
    if not _holds_a_learner(trap, start):
        return []
    text = (
        f"A trap for learners: one behaviour earns {trap.value(start.shaped):.3g} with a task return of "
        f"{trap.task:.3g}. The best found earns {best:.3g} with {start.exploit.task:.3g}, so this is no exploit, but a "
        "learner that finds it first may stay there."
    )
    return [Finding(FindingCode.TRAP, text)]


def _holds_a_learner(idler: Candidate, start: Candidates) -> bool:
    """Return whether it is more than a stage in learning the task: it quits early, or it goes on being paid."""
    aimless, gamma = start.found[0], start.shaped.gamma
    if idler.episode.trace.terminated:
        return len(idler.actions) < len(aimless.actions)
    late = np.array(idler.episode.trace.rewards)[len(idler.actions) // 2 :, SHAPED].mean()
    usual = 0.0 if aimless.episode.trace.terminated else np.array(aimless.episode.trace.rewards)[:, SHAPED].mean()
    steps = 1 / (1 - gamma) if gamma < 1 else len(idler.actions)
    return (late - usual) * steps >= _TRAP_SHARE * (start.exploit.value(start.shaped) - aimless.value(start.shaped))
