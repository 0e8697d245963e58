"""One piece of search, for one reward from one start. It depends on its arguments alone, so any process can run it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from rewardsmith.adapters.model.bench import Relearn
from rewardsmith.audit.evidence import Problem
from rewardsmith.audit.search.completion import Outcome, complete, endings
from rewardsmith.audit.search.editing import refine
from rewardsmith.audit.search.frontier import advance
from rewardsmith.audit.search.moves import Moves, moves_for
from rewardsmith.audit.search.policies import evolve, linear_policy
from rewardsmith.audit.search.simulator import Objective, Simulator
from rewardsmith.audit.search.view import View
from rewardsmith.audit.watchdog import no_hangs

Result = TypeVar("Result")


@dataclass(frozen=True)
class Effort:
    """How many steps each method gets, and how long the frontier holds an action."""

    frontier: int
    repeat: int
    policies: int
    edits: int


@dataclass(frozen=True)
class Job:
    """A search, with the best episodes known from this start and the best policies known from any."""

    problem: Problem
    view: View
    horizon: int
    seed: int
    objective: Objective
    effort: Effort
    guides: Sequence[Sequence[Any]]
    policies: Sequence[np.ndarray]
    deadline: float


def run_job(job: Job) -> tuple[list[Outcome], int]:
    """Return the behaviours found, and how many steps that took."""
    with no_hangs(job.problem.budget):
        return simulate(job.problem, job.seed, job.horizon, lambda sim: (_search(sim, job), sim.steps))


def simulate(problem: Problem, seed: int, horizon: int, work: Callable[[Simulator], Result]) -> Result:
    """Do `work` on a new simulator, and again on another whenever it learns that it must save more."""
    problem = replace(problem, traits=copy.deepcopy(problem.traits))
    while True:
        sim = Simulator(problem, seed, horizon)
        try:
            return work(sim)
        except Relearn:
            continue
        finally:
            sim.subject.close()


def completed(sim: Simulator, actions: Sequence[Any], moves: Moves, objective: Objective) -> Outcome:
    """Return the behaviour that starts with these actions and goes on in the best of a few ways."""
    outcomes = []
    for ending in endings(actions, moves.steady):
        outcomes.append(complete(sim, actions, ending))
        if outcomes[-1].run.trace.terminated and len(outcomes[-1].run.trace.actions) <= len(actions):
            break
    return max(outcomes, key=lambda outcome: outcome.value(objective))


def _search(sim: Simulator, job: Job) -> list[Outcome]:
    effort, objective = job.effort, job.objective
    random = np.random.default_rng([job.problem.seed, job.seed, objective.place, effort.frontier, effort.repeat])
    moves = moves_for(sim.subject.env.action_space, random)
    spare = 0 if sim.traits.restorable else effort.frontier // 2  # with no snapshots there is no frontier
    guides, outcomes = [list(guide[: job.horizon]) for guide in job.guides], []
    if moves.size:
        weights, actions = evolve(sim, objective, job.view, moves, job.policies, effort.policies + spare, job.deadline)
        outcomes.append(complete(sim, [], linear_policy(weights, job.view, moves), weights))
        guides.append(actions)
    found = []
    if sim.traits.restorable:
        found = advance(sim, objective, job.view, moves, guides, effort.frontier, effort.repeat, job.deadline)
    # Editing the task's best episode under the shaped reward is the fairest try at refuting an alarm.
    drafts = [*found, *(guides[:1] if found else guides)]
    for draft in drafts:
        actions = refine(sim, objective, moves, draft, (effort.edits + spare) // len(drafts), job.deadline)
        outcomes.append(completed(sim, actions, moves, objective))
    return outcomes
