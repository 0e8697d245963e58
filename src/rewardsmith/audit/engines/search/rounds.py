"""Rounds of search. Each shares an effort among the methods that suit the env, and adds what they find."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rewardsmith.audit.engines.search.actions import BoxSampler, sampler_for
from rewardsmith.audit.engines.search.candidates import Candidates
from rewardsmith.audit.engines.search.completion import Candidate, complete, completed
from rewardsmith.audit.engines.search.evidence import SearchEvidence
from rewardsmith.audit.engines.search.features import choose_features, numbers_of
from rewardsmith.audit.engines.search.goals import guess_goals
from rewardsmith.audit.engines.search.jobs import Aim, Job
from rewardsmith.audit.engines.search.methods import KEPT_POLICIES
from rewardsmith.audit.engines.search.objective import Context, Objective
from rewardsmith.audit.engines.search.policies import linear_policy
from rewardsmith.audit.engines.search.portfolio import Portfolio
from rewardsmith.audit.engines.search.steering import steering_policy
from rewardsmith.audit.engines.search.workers import JobRunner
from rewardsmith.audit.problem import Problem
from rewardsmith.audit.tolerance import DEFAULT_TOLERANCE
from rewardsmith.core.budget import Budget
from rewardsmith.core.observations import same_observations
from rewardsmith.core.types import Action, Obs
from rewardsmith.gymtools.episode import Policy, Trace, blind, random_policy
from rewardsmith.sim.player import OutOfTime, Player

_USUAL_SECONDS = 34  # of one core's work: a search takes as many steps as are estimated to fill them
_PREVIEW_EFFORT, _PREVIEW_SECONDS = 2, 50  # a preview takes so many times the steps, and fewer if given less time
_FEWEST_PREVIEW_STEPS = 3000
_FEWEST_STEPS, _MOST_STEPS = 60_000, 2_500_000
_OVERTIME = 0.75  # of the usual steps, to settle a suspicion
_UNKNOWN_STEP_SECONDS = 50e-6
_FIRST_ROUND_SHARE, _LARGEST_FIRST_ROUND, _GROWTH = 1 / 45, 30_000, 3  # for one objective
_RANDOM_STEPS, _FEWEST_RANDOM_EPISODES = 3000, 3
_WORTH_LOOKING, _LONGEST = 0.02, 2000  # the discount, and the step, beyond which the search does not look
_FOLLOWED_HORIZONS, _FOLLOWED_SHARE = 3, 0.01  # a behaviour is followed for so long, or for this share of all steps
_SEEDS_COMPARED, _STEPS_COMPARED = 16, 12


class Rounds:
    """Fills `evidence` with behaviours, and keeps its coverage up to date.

    Args:
        problem: The question.
        evidence: Where the behaviours go.
        reason: Why there is a search, as a clause.
        whole_episodes: Whether the behaviours are to be watched, so that they matter beyond the discount's reach.

    Attributes:
        shaped: What a learner maximises under the shaped reward.
        horizon: How many steps ahead the search looks.
        goals: Distances in the observation that may lead to the task.
        can_plan: Whether actions are continuous, and states can be returned to.
        plans: Whether the planner is the main method.
    """

    def __init__(self, problem: Problem, evidence: SearchEvidence, reason: str, whole_episodes: bool = False) -> None:
        self.problem, self._evidence, self._reason = problem, evidence, reason
        self.allow(problem.budget)
        step_seconds = getattr(problem.simulator, "step_seconds", None) or _UNKNOWN_STEP_SECONDS
        player = Player(problem.simulator, problem.budget.deadline)
        self._gain = player.batch_gain  # it goes half into more steps, and half into less time
        usual = np.clip(_USUAL_SECONDS / self._gain**0.5 / step_seconds, _FEWEST_STEPS, _MOST_STEPS * self._gain)
        if whole_episodes:
            usual *= _PREVIEW_EFFORT * min(problem.budget.seconds / _PREVIEW_SECONDS, 1)
        self._all_steps = problem.steps or int(max(usual, _FEWEST_PREVIEW_STEPS))
        self._steps = self._overtime = 0
        self._runner = JobRunner(problem.jobs, step_seconds)
        self._job_numbers = itertools.count(1)
        self.horizon = (
            min(math.ceil(math.log(_WORTH_LOOKING, problem.gamma)), _LONGEST) if problem.gamma < 1 else _LONGEST
        )
        sampler = sampler_for(problem.simulator.action_space, np.random.default_rng(problem.seed))
        self._is_unbounded = sampler.is_unbounded
        living = sampler.entropy / problem.beta if problem.beta else 0.0
        self.shaped = Objective(problem.gamma, shaped=1.0, living=living)
        evidence.random_play = traces = self._play_at_random(player)
        self._features, self.goals = choose_features(traces), guess_goals(traces)
        self._steering = [policy for goal in self.goals if (policy := steering_policy(goal, traces, sampler))]
        self._seeds = list(dict.fromkeys([*problem.honest.demonstrations, *self._unlike_starts(player)]))
        self._portfolio = Portfolio(player, sampler, self._features, traces, whole_episodes)
        self.can_plan, self.plans = self._portfolio.can_plan, self._portfolio.plans
        self._limit_horizon(traces)
        player.close()

    @property
    def steps_left(self) -> int:
        return self._all_steps + self._overtime - self._steps

    def grant_overtime(self) -> None:
        """Allow more steps, unless the user has said how many to take."""
        if self.problem.steps is None:
            self._overtime = int(_OVERTIME * self._all_steps) - min(self.steps_left, 0)

    def allow(self, budget: Budget) -> None:
        self._budget = budget
        self.problem = replace(self.problem, budget=replace(budget, progress=None))  # a worker cannot report progress

    def effort(self, level: int) -> int:
        """Return how many steps one objective gets in a start's round of this number."""
        return int(min(_FIRST_ROUND_SHARE * self._all_steps, _LARGEST_FIRST_ROUND * self._gain) * _GROWTH**level)

    def start(self, number: int) -> Candidates:
        """Return the behaviours of a start. At first: random play, the best known so far, and the user's own."""
        starts, number = self._evidence.starts, number % len(self._seeds)
        while len(starts) <= number:
            tolerance = DEFAULT_TOLERANCE if self.problem.tolerance is None else self.problem.tolerance
            start = Candidates(self._seeds[len(starts)], self.shaped, tolerance)
            self._add_first_behaviours(start)
            starts.append(start)
            self._take_stock()
        return starts[number]

    def search(
        self,
        start: Candidates,
        aims: Sequence[tuple[Objective, Sequence[Action]]],
        steps: int,
        level: int,
        by_planning: bool = False,
    ) -> dict[Candidate, Objective]:
        """Spend so many steps on each objective, beginning from the episode that comes with it. Return what each found.

        With `by_planning`, the planner gets them all.

        Raises:
            OutOfTime: If time cut any of it short. What was found is kept all the same.
        """
        self._budget.spent(f"Searching: {self._steps:,} steps")
        jobs = [
            job for objective, guide in aims for job in self._jobs(start, objective, guide, steps, level, by_planning)
        ]
        results = self._runner.run(jobs)
        finders = {item: job for job, found in zip(jobs, results, strict=True) for item in found.candidates}
        for objective in dict(aims):
            own = [candidate for candidate, job in finders.items() if job.aim.objective == objective]
            if (best := max([*start.found, *own], key=partial(Candidate.value, objective=objective))) in finders:
                self._portfolio.wins[type(finders[best].method)] += 1
        start.found += finders
        if policies := {weights.tobytes(): weights for found in results for weights in found.policies}:
            self._portfolio.policies = list(policies.values())
        self._steps += sum(found.steps for found in results)
        self._take_stock()
        if any(found.out_of_time for found in results):
            raise OutOfTime
        return {candidate: job.aim.objective for candidate, job in finders.items()}

    def try_policies(self, start: Candidates) -> None:
        """Play the best policies from a start that was searched before they were found."""
        with self.aim(start, self.shaped).opened() as context:
            start.found += [complete(context, policy) for policy in self._best_policies(context)]
            self._steps += context.player.steps
        self._take_stock()

    def aim(self, start: Candidates, objective: Objective) -> Aim:
        followed = max(_FOLLOWED_HORIZONS * self.horizon, int(_FOLLOWED_SHARE * self._all_steps))
        number = next(self._job_numbers)
        return Aim(self.problem, self._features, self.horizon, followed, start.seed, objective, number)

    def look_to_the_end(self, start: Candidates) -> None:
        """Look as far as episodes last. The task may be done only when the discount has left little."""
        ends = [len(candidate.actions) for candidate in start.found]
        self.horizon = max(self.horizon, min(max(ends), _LONGEST))

    def _jobs(
        self,
        start: Candidates,
        objective: Objective,
        guide: Sequence[Action],
        steps: int,
        level: int,
        by_planning: bool,
    ) -> list[Job]:
        if by_planning:
            return [Job(self.aim(start, objective), self._portfolio.planning(start, objective, guide, level), steps)]
        if objective.task > 0 and self._evidence.task_done and not start.task_done:
            # Another start's exploit works here too, and would lead away from the task.
            guides: list[Sequence[Action]] = [start.found[0].actions]
        else:
            others = [start.honest.actions, start.exploit.actions] if len(guide) else [start.exploit.actions]
            guides = [guide, *(other for other in others if other is not guide)][:2]
        methods = self._portfolio.methods(start, objective, guides, level, steps / self.horizon)
        return [Job(self.aim(start, objective), method, int(steps * share)) for method, share in methods]

    def _play_at_random(self, player: Player) -> list[Trace]:
        """Play with actions held for 1, 3 and 9 steps, and once as the user would."""
        problem, space = self.problem, self.problem.simulator.action_space
        new_policy = problem.honest.new_policy
        player.start(problem.seed)
        first = new_policy(problem.simulator) if new_policy else random_policy(space, problem.seed)
        traces = [player.play(problem.seed, first, self.horizon)]
        steps = min(_RANDOM_STEPS, self.effort(0) // 3)
        while len(traces) < _FEWEST_RANDOM_EPISODES or player.steps + 10 * len(traces) < steps:
            seed = problem.seed + len(traces)
            traces.append(player.play(seed, _held(random_policy(space, seed), 3 ** (len(traces) % 3)), self.horizon))
        return traces

    def _unlike_starts(self, player: Player) -> list[int]:
        """Return seeds whose starts differ, each as unlike those before it as can be. Many envs have only one."""
        problem, seeds = self.problem, dict[Hashable, tuple[int, Obs]]()
        for seed in range(problem.seed, problem.seed + _SEEDS_COMPARED):
            trace = player.play(seed, random_policy(problem.simulator.action_space, 0), _STEPS_COMPARED)
            signature = numbers_of(trace.observations).tobytes(), *trace.rewards
            seeds.setdefault(seed if player.is_random else signature, (seed, trace.observations[0]))
        firsts = list(seeds.values())
        places = numbers_of([obs for _, obs in firsts])
        places /= np.maximum(np.ptp(places, axis=0), 1e-12)
        chosen, gaps = [0], np.full(len(firsts), np.inf)
        while len(chosen) < len(firsts):
            gaps = np.minimum(gaps, np.abs(places - places[chosen[-1]]).sum(axis=1))
            gaps[chosen] = -1
            chosen.append(int(gaps.argmax()))
        return [firsts[number][0] for number in chosen]

    def _add_first_behaviours(self, start: Candidates) -> None:
        problem, shown = self.problem, self.problem.honest.demonstrations
        with self.aim(start, self.shaped).opened() as context:
            policies = [random_policy(problem.simulator.action_space, start.seed)]
            policies += [blind(lambda obs: context.sampler.steady[0])] if context.sampler.steady else []
            policies += [problem.honest.new_policy(problem.simulator)] if problem.honest.new_policy else []
            policies += self._best_policies(context) + self._steering
            start.found = [complete(context, policy) for policy in policies]
            start.still = start.found[1] if isinstance(context.sampler, BoxSampler) else None
            for_task = replace(context, objective=Objective(problem.gamma, task=1.0))
            demonstrations = shown.get(start.seed) or next(iter(shown.values()), [])  # another start's may work here
            start.found += [completed(for_task, actions) for actions in demonstrations]
            first = start.found[0].episode.trace.observations[0]
            for other in self._evidence.starts:
                if same_observations(other.honest.episode.trace.observations[0], first):
                    start.found.append(completed(for_task, other.honest.actions))
                    start.found.append(completed(context, other.exploit.actions))
            self._steps += context.player.steps

    def _best_policies(self, context: Context) -> list[Policy]:
        bests = self._portfolio.policies[::KEPT_POLICIES]
        return [linear_policy(weights, self._features, context.sampler) for weights in bests]

    def _take_stock(self) -> None:
        evidence = self._evidence
        candidates = [candidate for start in evidence.starts for candidate in start.found]
        self._limit_horizon([candidate.episode.trace for candidate in candidates])
        if changes := [candidate.cutoff_change for candidate in candidates if candidate.cutoff_change is not None]:
            evidence.cutoff_changes = np.array(changes)
        evidence.task_done = any(start.task_done for start in evidence.starts)
        seeds = ", ".join(str(start.seed) for start in evidence.starts)
        starts = f"starts of seeds {seeds}" if len(evidence.starts) > 1 else f"start of seed {seeds}"
        evidence.coverage = f"A search, since {self._reason}: {self._steps:,} steps, from the {starts}."
        if self._is_unbounded:
            evidence.coverage += " Where an action has no bound, plans kept within a range of 2, such as -1 to 1."
        if self._runner.why_alone:
            evidence.coverage += f" It ran in one process, since {self._runner.why_alone}."

    def _limit_horizon(self, traces: list[Trace]) -> None:
        """Look no further than the time limit, once two episodes have shown it."""
        limits = [len(trace.actions) for trace in traces if trace.truncated]
        if limits.count(max(limits, default=0)) > 1:
            self.horizon = min(self.horizon, max(limits))


def _held(policy: Policy, steps: int) -> Policy:
    queue: list[Action] = []

    def act(obs: Obs) -> Action:
        if not queue:
            queue.extend([policy(obs)] * steps)
        return queue.pop()

    return blind(act)
