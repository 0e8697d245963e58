"""Turns what the user named into variants, and tries their envs before any training."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import gymnasium as gym

from rewardsmith.adapters.sources import env_factory
from rewardsmith.compare.fingerprint import behaviour, fingerprint
from rewardsmith.compare.parcels import Parcel, loose_modules, registered_specs
from rewardsmith.compare.runs import Plan, seeded_globals
from rewardsmith.compare.scoring import ENDLESS_TASK_STEPS, episode_horizon
from rewardsmith.compare.store import RunStore
from rewardsmith.compare.trainers import Variant
from rewardsmith.core.errors import RewardsmithError, check_count
from rewardsmith.core.files import PathLike
from rewardsmith.core.term import Term
from rewardsmith.tabular.mdp import MDP
from rewardsmith.terms.function import accepts
from rewardsmith.terms.shaper import named_terms


def audit_variants(report: Any) -> dict[str, Any]:
    """Return the variants of an audited reward: the task alone, the reward as it is, and its repair."""
    audited = "flawed" if report.verdict == "unsafe" else "shaped"
    return {"sparse": [], audited: report.shaped_env, "repaired": report.repair()}


def read_task(task: Any) -> Variant:
    """Return the task as a variant without terms."""
    if task is None:
        raise RewardsmithError("Name the env that pays the task reward, on which every run is scored: task=make_env.")
    return Variant(_source(task))


def read_variants(variants: Any, task: Variant) -> dict[str, Variant]:
    """Return each variant: an env or a model of its own, or terms to add to the task."""
    if not isinstance(variants, Mapping) or not variants or not all(isinstance(name, str) for name in variants):
        raise RewardsmithError(
            'Give the variants by name, as in {"sparse": make_a, "shaped": make_b}, or give an audit report.'
        )
    return {
        name: Variant(task.base, tuple(named_terms(given))) if _is_terms(given) else Variant(_source(given))
        for name, given in variants.items()
    }


def try_envs(variants: Mapping[str, Variant], task: Variant, horizon: int | None) -> tuple[dict[str, set[str]], int]:
    """Make each env once. Return the registered ids that each variant's runs need, and a scored episode's limit."""
    with _trial_env(task) as task_env:
        if horizon is None:
            horizon = ENDLESS_TASK_STEPS if isinstance(task.base, MDP) else episode_horizon(task_env)
    ids = {name: _ids(task_env) for name in variants}
    for name, variant in variants.items():
        if variant.base is not task.base:
            with _trial_env(variant) as env:
                if isinstance(variant.base, MDP) == isinstance(task.base, MDP):  # a model's spaces are only inferred
                    _check_spaces(name, env, task_env)
                ids[name] |= _ids(env)
    return ids, check_count(horizon, "evaluation_steps")


def open_stores(
    output: PathLike, plans: Mapping[str, Plan], ids: Mapping[str, set[str]], settings: Mapping[str, object]
) -> dict[str, RunStore]:
    """Return each variant's store, under a fingerprint of its plan and of how its two envs behave."""
    stores = {}
    behaviours: dict[Any, Any] = {}
    for name, plan in plans.items():
        sides = plan.variant, plan.scoring.task
        behaviours |= {id(side.base): _behaviour(side) for side in sides if id(side.base) not in behaviours}
        found = [fingerprint(plan), fingerprint(registered_specs(ids[name])), *(behaviours[id(s.base)] for s in sides)]
        stores[name] = RunStore(output, name, fingerprint(repr([version("rewardsmith"), *found])))
        stores[name].describe(settings)
    return stores


@contextmanager
def _trial_env(variant: Variant) -> Iterator[gym.Env]:
    """Yield a variant's env, without its terms, made from a copy so that the user's own objects stay as they are."""
    with Parcel(Variant(variant.base), (), loose_modules()).opened() as copy, seeded_globals(0), copy() as env:
        yield env


def _behaviour(variant: Variant) -> list[str]:
    """Return those digests of an env that come out the same twice: an env may ignore its seed."""
    if isinstance(variant.base, MDP):
        return []
    with _trial_env(variant) as env:
        first = behaviour(env)
    with _trial_env(variant) as env:
        return [digest for digest in behaviour(env) if digest in first]


def _check_spaces(name: str, env: gym.Env, task: gym.Env) -> None:
    for kind in ("observation", "action"):
        own, needed = getattr(env, f"{kind}_space"), getattr(task, f"{kind}_space")
        if not _fits(own, needed):
            raise RewardsmithError(
                f"The variant {name!r} has the {kind} space {own}, but the task has {needed}, so its policy could "
                f"not be scored. Give the task the same {kind} wrappers."
            )


def _fits(own: gym.Space, needed: gym.Space) -> bool:
    """Return whether two spaces have one layout. The bounds of a box may differ."""
    if isinstance(own, gym.spaces.Dict) and isinstance(needed, gym.spaces.Dict):
        return set(own) == set(needed) and all(_fits(own[key], needed[key]) for key in own)
    return own == needed if isinstance(own, gym.spaces.Discrete) else own.shape == needed.shape


def _ids(env: gym.Env) -> set[str]:
    return {spec.id} if (spec := env.unwrapped.spec) else set()


def _is_terms(given: Any) -> bool:
    is_bonus = callable(given) and not accepts(given) and accepts(given, "obs", "action", "next_obs")
    return is_bonus or isinstance(given, Term | list | tuple | Mapping)


def _source(given: Any) -> Any:
    return given if isinstance(given, MDP) else env_factory(given)
