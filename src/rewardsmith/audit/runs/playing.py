"""Plays policies in the real env, each from the same starts."""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import numpy as np

from rewardsmith.audit.problem import SHAPED, TASK
from rewardsmith.audit.runs.episodes import Episodes, RunLog, Segments, action_reader, with_rest
from rewardsmith.audit.runs.naming import TermLayout
from rewardsmith.audit.runs.starts import start_features
from rewardsmith.audit.task.reading import Watched, sort_terms, watch
from rewardsmith.audit.task.resolve import ResolvedTask
from rewardsmith.audit.task.spec import MultiRewardEnv
from rewardsmith.audit.task.terms import Total
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import flat_features, stack
from rewardsmith.core.types import Action, Obs
from rewardsmith.gymtools.episode import Policy
from rewardsmith.gymtools.policies import episode_actor
from rewardsmith.gymtools.sources import describe_error

LONGEST = 5000  # steps, after which an episode counts as cut off
NewPolicy = Callable[[MultiRewardEnv], Policy]


def greedy(policy: Any, name: str) -> NewPolicy:
    """Return what makes a policy's actor for an episode, with its normaliser, its masks and a blank memory."""

    def new_policy(runner: MultiRewardEnv) -> Policy:
        actor = episode_actor(policy)

        def act(obs: Obs) -> Action:
            try:
                return actor([obs], [runner.env])[0]
            except RewardsmithError:
                raise
            except Exception as error:
                raise RewardsmithError(
                    f"{name} raised {describe_error(error)} Give env= the wrappers that it was trained with, such as "
                    "a stack of frames."
                ) from error

        return act

    return new_policy


def play_run(
    resolved: ResolvedTask, plays: Iterable[tuple[int, str, int, NewPolicy]], gamma: float, bootstraps: bool
) -> RunLog:
    """Play an episode for each training step, name, seed and policy."""
    spec, seen, steps, names, starts = resolved.spec, list[Watched](), [], [], []
    with closing(spec()) as runner:
        for step, name, seed, new_policy in plays:
            seen.append(episode := watch(runner, seed, new_policy(runner), LONGEST))
            starts.append(start_features(flat_features(stack(episode.trace.observations[:1])))[0])
            episode.trace.observations, episode.info = [], []
            steps.append(step)
            names.append(f"{name}, reset(seed={seed})")
    length = np.array([len(episode.trace.actions) for episode in seen])
    firsts = np.cumsum(length) - length
    segments = Segments(firsts, np.arange(length.sum()) - np.repeat(firsts, length), length > 0, gamma)
    rewards = np.concatenate([episode.trace.rewards for episode in seen])
    reward, task = segments.sums(rewards[:, SHAPED]), segments.sums(rewards[:, TASK])
    found = sort_terms(spec, seen)
    parts = (found.inner, found.inner_total), (found.others, found.total), (found.added, None)
    terms = {
        name: segments.sums((total or Total()).factor(name) * values)
        for table, total in parts
        for name, values in table.items()
    }
    is_paid = spec.naming not in ("success", "score")
    is_beside = is_paid and spec.naming != "terms" and not found.inner and not found.others_are_whole
    terms = with_rest(terms, reward - task * is_beside, TermLayout(found.total, frozenset()))
    episodes = Episodes(
        steps=np.array(steps),
        length=length,
        terminated=np.array([episode.trace.terminated for episode in seen]),
        reward=reward,
        task=task,
        terms=terms,
        task_terms=frozenset({*found.inner, *spec.task_terms}),
        task_is_success=spec.naming == "success",
        task_is_paid=is_paid,
        starts=np.array(starts),
        gamma=gamma,
        bootstraps=bootstraps,
    )
    taken = [action for episode in seen for action in episode.trace.actions]
    return RunLog(
        episodes=episodes,
        source=spec.env.name,
        task=resolved.description,
        terms_total=str(found.total or "") if found.others_are_whole else "",
        coverage="",
        name_of=names.__getitem__,
        seeds=np.array([episode.trace.seed for episode in seen]),
        actions=[episode.trace.actions for episode in seen],
        read_actions=action_reader(lambda places: flat_features(stack([taken[at] for at in places])), firsts, length),
        has_checkpoints=True,
    )
