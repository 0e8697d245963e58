"""Judges again where `reset` hides draws that decide which action pays, as a list of the days' demands does.

A model or a search takes those draws as known, and no learner knows them.
"""

from contextlib import closing
from dataclasses import replace

import numpy as np

from rewardsmith.audit.engines.search.expectation import ExpectedEvidence, compare_policies
from rewardsmith.audit.engines.search.luck import look_alike_seeds
from rewardsmith.audit.evidence import OUT_OF_TIME, Evidence, Witness
from rewardsmith.audit.problem import SHAPED, TASK, Problem
from rewardsmith.core.findings import Finding, FindingCode
from rewardsmith.core.intervals import mean_interval
from rewardsmith.gymtools.episode import scripted
from rewardsmith.sim.player import OutOfTime, Player

_HIDDEN = "Starts that look the same hide draws that decide which action pays."
_ONLY_WITH_FORESIGHT = Finding(
    FindingCode.HIDDEN_DRAWS,
    f"{_HIDDEN} Only behaviour that knows them was found to do the task, and no learner knows them. Show the agent "
    "what it needs, or pass a policy as honest= (--honest).",
)
_LEFT_FOR_THE_CHECK = 0.1  # of the time, even if the engines have used it all


def without_foresight(problem: Problem, evidence: Evidence) -> Evidence:
    """Return evidence that holds for an agent that cannot foresee the draws. In most envs, that is the same."""
    is_tested = evidence.task_done and not evidence.is_open
    if not is_tested or evidence.looks_potential_based or isinstance(evidence, ExpectedEvidence):
        return evidence
    problem = replace(problem, budget=problem.search_budget.leaving(_LEFT_FOR_THE_CHECK))
    try:
        seeds = look_alike_seeds(problem)
    except OutOfTime:
        return _undecided(evidence, OUT_OF_TIME) if evidence.proved else evidence
    if not seeds or _is_the_tasks_own(evidence):
        return evidence
    try:
        if evidence.witness and (loss := _mean_loss(problem, evidence.witness, seeds)):
            text = (
                f"{_HIDDEN} The two episodes were chosen knowing them. Replayed from {len(seeds)} such starts, the "
                f"exploit's actions still earn at least as much, and lose {loss:.3g} of the task's return on average."
            )
            evidence.cautions.append(Finding(FindingCode.HIDDEN_DRAWS, text))
            return evidence
        return compare_policies(problem, "`reset` hides draws") or _undecided(evidence, _ONLY_WITH_FORESIGHT)
    except OutOfTime:
        return _undecided(evidence, OUT_OF_TIME)


def _is_the_tasks_own(evidence: Evidence) -> bool:
    """Return whether the reward is the task's, which no agent can game."""
    steps = evidence.steps()
    return steps is not None and np.allclose(steps.rewards[:, SHAPED], steps.rewards[:, TASK], rtol=1e-6, atol=1e-12)


def _undecided(evidence: Evidence, why: Finding) -> Evidence:
    evidence.witness, evidence.proved, evidence.is_open = None, False, True
    evidence.cautions.append(why)
    return evidence


def _mean_loss(problem: Problem, witness: Witness, seeds: list[int]) -> float:
    """Return what the exploit's own actions lose under other draws, or 0 if they are not surely an exploit there."""
    with closing(Player(problem.simulator, problem.budget.deadline)) as player:
        exploit, honest = (
            np.array([player.play(seed, scripted(actions), len(actions)).returns(problem.gamma) for seed in seeds])
            for actions in (witness.exploit.trace.actions, witness.honest.trace.actions)
        )
    lost, gained = mean_interval((honest - exploit)[:, TASK]), mean_interval((exploit - honest)[:, SHAPED])
    return lost.estimate if lost.low > 0 and gained.low >= 0 else 0.0
