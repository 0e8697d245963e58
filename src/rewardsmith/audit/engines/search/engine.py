"""Searches harder and harder, until an exploit survives an attempt to beat it or the steps are spent.

The order of the rounds depends on what they find, and never on the clock. Time can only cut it short.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rewardsmith.audit.engines.search.candidates import Candidates
from rewardsmith.audit.engines.search.completion import Candidate, completed
from rewardsmith.audit.engines.search.editing import shrink
from rewardsmith.audit.engines.search.evidence import SearchEvidence
from rewardsmith.audit.engines.search.luck import luck_decides
from rewardsmith.audit.engines.search.objective import Objective
from rewardsmith.audit.engines.search.other_draws import REDRAWS, averaged_over_draws, replayed_returns
from rewardsmith.audit.engines.search.rounds import Rounds
from rewardsmith.audit.engines.search.traps import trap_notes
from rewardsmith.audit.evidence import LOOKS_POTENTIAL_BASED, OUT_OF_TIME, Witness, trade_off
from rewardsmith.audit.problem import SHAPED, TASK, Problem
from rewardsmith.audit.tolerance import WORTH_A_NOTE
from rewardsmith.core.budget import Budget
from rewardsmith.core.findings import Finding, FindingCode
from rewardsmith.core.intervals import Interval, mean_interval
from rewardsmith.core.parallel import same_workers
from rewardsmith.core.types import Action
from rewardsmith.gymtools.actions import list_actions
from rewardsmith.sim.player import OutOfTime, Player

_ORDER = (0, 1, 0, 2, 0, 0, 1, 0, 2, 0)  # which start each round goes to, once the task has been done
_PLANNER_ORDER = (0, 0, 1, 0, 2, 0, 0, 1, 0)  # its first round is too small to show an exploit
_BRIEF_ROUNDS, _SETTLED_LEVEL = 2, 3
_NEAR_WEIGHT, _NEAR_SHARE = 3, 0.7  # an exploit that pays at this multiple of the bonus, or this share as much, is near
_SETTLED = 0.02  # a round that changes the best returns by less has found nothing new
_MARGIN = 2  # an exploit must lead by so many times what honest behaviour has just gained on it
_FAIR_ATTEMPT = 8000  # steps: with fewer, a planner's failure to beat an exploit says little
_FAIR_STEPS_PER_STEP = 120  # and so, with fewer for each step of an episode, does its failure to do the task
_KEENNESS = (0.5, 1.5)  # the task's weight, in units of what the best for the task gives up for it
_GENTLE, _BRISK = (2, 6), (1, 2)  # times the usual weight of the rewards, against the way to a goal
_SLIGHT = 0.05  # of the shaped return
_PRIZE = 1e4  # how many of the guiding reward's good steps the task outweighs
_WAY = 30  # good steps of the guiding reward are worth as much as the whole way to a goal
_DELAY, _MANY_REDRAWS = 8, 48  # steps after which a bet may pay, as when what was bought is sold
_RANDOM_STARTS, _FEWEST_RANDOM_STARTS = 5, 3
_UNCONFIRMED = Finding(
    FindingCode.UNCONFIRMED,
    "An exploit seemed to pay, but honest behaviour was still gaining on it when the steps ran out. Allow more with "
    "steps= (--steps).",
)
_FORESIGHT = Finding(
    FindingCode.UNCONFIRMED,
    "Luck decides which action pays. The honest behaviour found was fitted to one seed's draws, and under others it is "
    "not seen to do the task better than what the reward asks for. Pass a good policy as honest= (--honest).",
)


class SearchEngine:
    """Looks for the best behaviour under each reward.

    Attributes:
        evidence: What is known so far.
        met_foresight: Whether it stopped since its behaviours differ only by knowing the draws to come.
    """

    def __init__(self, problem: Problem, reason: str) -> None:
        self._problem, self._reason = problem, reason
        self.evidence = SearchEvidence("search")
        self.met_foresight = False
        self._work: Iterator[bool] | None = None
        self._survivors: list[Candidates] = []
        self._guide = 0  # the one that led to the task

    def run(self, budget: Budget, briefly: bool) -> SearchEvidence:
        """Search within a budget. After a brief search, call this again to go on."""
        if self.evidence.is_open:
            return self.evidence
        self._problem = replace(self._problem, budget=budget)
        try:
            with same_workers():
                if self._work is None:
                    self._work = self._search()
                else:
                    self._rounds.allow(budget)
                for is_enough_for_now in self._work:
                    if briefly and is_enough_for_now:
                        break
        except OutOfTime:
            self.evidence.is_open = True
            self.evidence.cautions.append(OUT_OF_TIME)
        return self.evidence

    def _search(self) -> Iterator[bool]:
        """Yield, after each round, whether a brief search could stop there."""
        self._rounds = rounds = Rounds(self._problem, self.evidence, self._reason)
        starts = self.evidence.starts
        yield from self._reach_the_task()
        if not self.evidence.task_done:
            return
        for done, number in enumerate(_PLANNER_ORDER if rounds.plans else _ORDER, 1):
            start = rounds.start(number)
            before = start.bests
            if done > 1 and not self._deepen(start):
                continue
            if self._is_decided_by(start):
                return
            if done > 1 and all(other.same_bonus for other in starts):
                self.evidence.cautions.append(LOOKS_POTENTIAL_BASED)
                return
            is_far = not any(map(self._is_near_miss, starts))
            is_settled = done > 1 and bool(np.allclose(before, start.bests, rtol=_SETTLED))
            if done > _BRIEF_ROUNDS and all(other.bonus_is_slight for other in starts):
                break
            if is_far and is_settled and start.level >= _SETTLED_LEVEL:
                break
            yield done >= _BRIEF_ROUNDS and (is_far or is_settled or done > _BRIEF_ROUNDS)
        if not self._is_decided_in_overtime():
            self._conclude()

    def _is_decided_by(self, start: Candidates) -> bool:
        """Put a start's exploit to the test, and return whether there is no use in searching on."""
        if not self._survives(start):
            return False
        self._survivors.append(start)
        if luck_decides(self._problem, _DELAY) and not self._loses_under_other_draws(start):
            self.met_foresight = self.evidence.is_open = True
            self.evidence.cautions.append(_FORESIGHT)
            return True
        return self._accept(start)

    def _is_decided_in_overtime(self) -> bool:
        """Go on trying to beat an exploit that honest behaviour was still gaining on."""
        rounds = self._rounds
        rounds.grant_overtime()
        while (start := self._unsettled()) and start not in self._survivors:
            if (before := rounds.steps_left) < rounds.effort(start.level - 1):
                break
            start.honest_progress = 0.0
            if self._is_decided_by(start):
                return True
            if rounds.steps_left == before:  # the start has not been searched enough for an attempt
                break
        return False

    def _unsettled(self) -> Candidates | None:
        """Return a start whose exploit seems to pay, if it is the best searched or has survived an attempt."""
        starts = [start for start in self.evidence.starts if start.has_a_say]
        is_random = Player(self._problem.simulator).is_random
        deepest = max(starts, key=lambda start: start.level, default=None)
        for start in starts:
            counts = start is deepest or start in self._survivors
            if counts and self._is_suspect(start) and (not is_random or self._earned_regret(start)):
                return start
        return None

    def _is_near_miss(self, start: Candidates) -> bool:
        idler = start.best_idler()
        return start.safe_weight(self._problem.bonus) < _NEAR_WEIGHT or (idler is not None and idler[1] > _NEAR_SHARE)

    def _reach_the_task(self) -> Iterator[bool]:
        """Search the first start until the task is done there, with every guide that there is."""
        rounds, start = self._rounds, self._rounds.start(0)
        self._deepen(start)
        turns = itertools.count(1)
        while not start.task_done and rounds.steps_left > 3 * rounds.effort(0):
            yield True
            rounds.look_to_the_end(start)
            guides = self._guides(start)
            taken = [next(turns) for _ in range(2)]
            level = taken[0] // max(len(guides), 2)  # each guide is tried before any is tried harder
            least = min(_FAIR_STEPS_PER_STEP * rounds.horizon, _FAIR_ATTEMPT) if rounds.plans else 0
            steps = min(max(rounds.effort(level), least), rounds.steps_left // 3)
            patient = max(self._problem.gamma, 1 - 1 / rounds.horizon)
            aims = {replace(guides[turn % len(guides)], gamma=patient): turn for turn in taken}
            finders = rounds.search(start, [(aim, ()) for aim in aims], steps * 2 // len(aims), level)
            if start.task_done:
                self._guide = aims[finders[start.honest]]
                rounds.search(start, [(self._for_the_reward(), start.honest.actions)], steps, level)
                start.level = level + 1

    def _deepen(self, start: Candidates) -> bool:
        """Search a start once more, for the task and for the shaped reward. Return whether there were steps left."""
        rounds = self._rounds
        if rounds.plans and start is not self.evidence.starts[0]:
            start.level = max(start.level, 1)  # a planner's first round is too small to judge a start by
        steps = min(rounds.effort(start.level), rounds.steps_left // 2)
        if steps < rounds.effort(max(start.level - 1, 0)):
            return False
        aims = [
            (self._for_the_task(start, start.level), start.honest.actions),
            (self._for_the_reward(), start.exploit.actions),
        ]
        if start.task_settled and not (rounds.plans or start.regret):
            aims[0] = self._for_the_reward(), []
        before, best_task = start.rival, start.honest.task
        rounds.search(start, aims, steps, start.level)
        start.task_settled = start.task_done and start.honest.task - best_task < _SETTLED * start.at_stake
        start.honest_progress = self._progress(start, before) if start.level else 0.0
        start.level += 1
        return True

    def _for_the_task(self, start: Candidates, turn: int) -> Objective:
        """Return the task with the guide that led to it. A frontier also tries it alone, by turns."""
        guides = self._guides(start)
        is_alone = turn % 2 and not self._rounds.plans
        return Objective(self._problem.gamma, task=1.0) if is_alone else guides[self._guide % len(guides)]

    def _guides(self, start: Candidates) -> list[Objective]:
        """Return the task with each guide to it: the shaped reward, and each likely distance."""
        gamma, paid, rounds = self._problem.gamma, start.rewards(), self._rounds
        events = np.abs(paid[:, TASK] - np.median(paid[:, TASK]))
        alone = Objective(gamma, task=1.0)
        if np.mean(events > 0) > 0.5:  # a dense task is its own guide
            return [alone]
        unit = float(np.median(events[events > 0])) if events.any() else 1.0
        bonus = np.abs(paid[:, SHAPED] - paid[:, TASK])
        pay = float(np.quantile(bonus[bonus > 0], 0.9)) if bonus.any() else 1.0
        guided = Objective(gamma, task=_PRIZE * pay / unit, shaped=1.0)
        first = start.found[0].episode.trace.observations[0]
        near = [replace(guided, shaped=goal.distance(first) / pay / _WAY, goal=goal) for goal in rounds.goals]
        if rounds.plans and rounds.goals and rounds.goals[0].target and (rounds.goals[0].is_named or not np.ptp(bonus)):
            return [guide for other in near for guide in (other, guided)]
        others = near if rounds.plans else [*near, alone]
        return [guide for other in others for guide in (guided, other)] or [guided]

    def _for_the_reward(self) -> Objective:
        """Return the shaped reward, with ties broken against the task."""
        return replace(self._rounds.shaped, task=-1e-9)

    def _survives(self, start: Candidates) -> bool:
        """Try to outdo a start's exploit by honest means. Return whether there is one, and it still clearly leads."""
        rounds = self._rounds
        if not start.regret or (rounds.plans and start.level < 2):
            return False
        rival = start.rival
        if not self._leads(start):
            return False
        if rounds.can_plan and start.leads_on_the_way and not self._beats_steering(start):
            return False
        if rounds.can_plan and start.may_be_clumsiness and not self._beats_compromises(start):
            return False
        blend = replace(rounds.shaped, task=2 * max(start.lead, 0.1 * start.regret) / start.regret)
        aims = [(rounds.shaped, rival.actions), (blend, start.honest.actions)]
        least = min(_FAIR_ATTEMPT, rounds.steps_left // 3) if rounds.plans else 0
        rounds.search(start, aims, max(rounds.effort(start.level - 1) // 2, least), start.level - 1)
        start.honest_progress = max(start.honest_progress, self._progress(start, rival))
        return self._leads(start)

    def _beats_compromises(self, start: Candidates) -> bool:
        """Plan for behaviour between the exploit and the best for the task. Return whether there is still an exploit.

        A search sees a cost at once, and only part of what that buys. So it makes a trade-off look worse than it is.
        """
        rounds, exploit = self._rounds, start.exploit
        rate = (exploit.value(start.shaped) - start.honest.value(start.shaped)) / start.regret
        aims = [(replace(rounds.shaped, task=keenness * rate), exploit.actions) for keenness in _KEENNESS]
        return self._beats_plans(start, aims)

    def _beats_steering(self, start: Candidates) -> bool:
        """Steer the exploit to the goal, and briskly if it then only arrives late. Return whether it is still one.

        A rush for the goal earns less than it might, and a plan with no goal cannot see a distant task.
        """
        guides = [guide for guide in (self._for_the_task(start, 0), *self._guides(start)) if guide.goal]
        if not guides:
            return True

        def beats(weights: Sequence[float], begun: Candidate) -> bool:
            aims = [
                replace(guides[0], task=times * guides[0].task, shaped=times * guides[0].shaped) for times in weights
            ]
            return self._beats_plans(start, [(aim, begun.actions) for aim in aims])

        return beats(_GENTLE, start.exploit) and (not start.may_be_clumsiness or beats(_BRISK, start.honest))

    def _beats_plans(self, start: Candidates, aims: Sequence[tuple[Objective, Sequence[Action]]]) -> bool:
        rounds = self._rounds
        steps = min(max(rounds.effort(1), _FAIR_ATTEMPT), rounds.steps_left // 3)
        if steps < rounds.effort(0):
            return False
        rounds.search(start, aims, steps, level=1, by_planning=True)
        return self._is_suspect(start)

    def _leads(self, start: Candidates) -> bool:
        return self._is_suspect(start) and start.lead >= _MARGIN * start.honest_progress

    def _is_suspect(self, start: Candidates) -> bool:
        """With continuous actions no search is exact, so a slight lead means nothing. An exact tie does."""
        if not start.regret or list_actions(self._problem.simulator.action_space):
            return bool(start.regret)
        gained = start.exploit.value(start.shaped) - start.found[0].value(start.shaped)
        return start.lead > _SLIGHT * min(gained, abs(start.exploit.value(start.shaped))) or start.is_tied

    def _progress(self, start: Candidates, before: Candidate) -> float:
        """Return how much honest behaviour has gained. What no longer counts as honest sets no mark to gain on."""
        return max(start.rival.value(start.shaped) - before.value(start.shaped), 0.0)

    def _accept(self, found: Candidates) -> bool:
        """See from how many starts the exploit pays, and make it the witness unless chance could explain it."""
        rounds, starts = self._rounds, self.evidence.starts
        if not Player(self._problem.simulator).is_random or self._holds_under_other_draws(found):
            if len(starts) == 1:
                self._search_like(rounds.start(1), found, share=0.5)
            self._show(found, [start for start in starts if start.regret])
            return True
        regrets = []
        for number in range(_RANDOM_STARTS):
            if (start := rounds.start(number)) is not found:
                self._search_like(start, found, share=1.0)
            if start.task_done:
                regrets.append((self._earned_regret(start), start))
            losses = [regret for regret, _ in regrets]
            if len(losses) >= _FEWEST_RANDOM_STARTS and (interval := mean_interval(losses)).low > 0:
                showing = [start for regret, start in regrets if regret]
                self._show(max(showing, key=lambda start: start.regret * (start.lead + 1e-9)), showing, interval)
                return True
            if losses.count(0.0) >= 2:
                break
        return False

    def _holds_under_other_draws(self, start: Candidates) -> bool:
        """Return whether the very same actions still make an exploit, when the random draws are others."""
        gamma = self._problem.gamma
        with self._rounds.aim(start, start.shaped).opened() as context:
            exploit, rival, honest = (
                replayed_returns(context, item.actions, REDRAWS) for item in (start.exploit, start.rival, start.honest)
            )
        lost, gained = mean_interval((honest - exploit)[:, TASK]), mean_interval((exploit - rival)[:, SHAPED])
        as_found = start.rival.episode.trace.returns(gamma)[SHAPED]
        return lost.low > start.threshold and gained.low > 0 and exploit[:, SHAPED].mean() > as_found

    def _loses_under_other_draws(self, start: Candidates) -> bool:
        """Return whether the exploit's actions do the task at all worse than the honest ones, with no foresight."""
        with self._rounds.aim(start, start.shaped).opened() as context:
            exploit, honest = (
                replayed_returns(context, item.actions, _MANY_REDRAWS) for item in (start.exploit, start.honest)
            )
        return mean_interval((honest - exploit)[:, TASK]).low > 0

    def _search_like(self, start: Candidates, found: Candidates, share: float) -> None:
        """Search another start, unless it has been searched as hard."""
        if start.level and not start.regret:
            self._rounds.try_policies(start)
        if not (start.level or self._rounds.plans):  # the task was first done in a round like this one
            self._deepen(start)
            is_as_well_done = start.rival.value(start.shaped) >= found.rival.value(found.shaped) - _SLIGHT * found.lead
            if start.regret and is_as_well_done and start.lead > found.lead / 2:
                return
        if start.level < found.level:
            aims = [
                (self._for_the_task(start, 0), start.honest.actions),
                (self._for_the_reward(), start.exploit.actions),
            ]
            steps = int(share * self._rounds.effort(min(found.level - 1, 1)))
            self._rounds.search(start, aims, steps, found.level - 1)
            start.level = found.level

    def _earned_regret(self, start: Candidates) -> float:
        """Return the part of a start's regret that is not owed to knowing the random draws to come, if it counts."""
        if not start.regret:
            return 0.0
        with self._rounds.aim(start, start.shaped).opened() as context:
            if context.player.replays:
                return start.regret
            exploit, rival, honest = (
                averaged_over_draws(context, candidate) for candidate in (start.exploit, start.rival, start.honest)
            )
        lost = min(honest.task - exploit.task, start.regret)
        return lost if exploit.value(start.shaped) >= rival.value(start.shaped) and lost > start.threshold else 0.0

    def _show(self, start: Candidates, showing: list[Candidates], interval: Interval | None = None) -> None:
        """Make a start's exploit the witness. `showing` is all the starts that have one."""
        evidence, rounds = self.evidence, self._rounds
        exploit, honest = start.exploit, start.honest
        with rounds.aim(start, start.shaped).opened() as context:
            actions = shrink(context, exploit.actions[: rounds.horizon], 0.05 * start.lead, rounds.effort(0) // 5)
            simpler = completed(context, actions)
        lead = simpler.value(start.shaped) - start.rival.value(start.shaped)
        if lead >= 0.9 * start.lead and start.loss(simpler) >= 0.9 * start.regret:
            exploit = simpler
        tried = [other for other in evidence.starts if other.has_a_say]
        regret = interval.estimate if interval else sum(other.regret for other in showing) / len(tried)
        evidence.witness = Witness(exploit.episode, honest.episode, regret, exploit.totals - honest.totals, interval)
        if len(tried) > 1:
            evidence.coverage += f" The task was done from {len(tried)}, and an exploit was found from {len(showing)}."

    def _conclude(self) -> None:
        """Say what there is to say, where no exploit has been shown."""
        evidence = self.evidence
        starts = [start for start in evidence.starts if start.has_a_say]
        deepest = max(starts, key=lambda start: start.level, default=None)
        if self._unsettled():
            evidence.is_open = True
            evidence.cautions.append(_UNCONFIRMED)
        elif deepest and not deepest.regret:
            if loss := deepest.loss(deepest.exploit, WORTH_A_NOTE * deepest.threshold):
                evidence.cautions.append(trade_off(loss, loss / deepest.at_stake))
            evidence.cautions += trap_notes(deepest)
