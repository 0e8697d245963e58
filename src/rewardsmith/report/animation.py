"""An episode as an animated picture, where the env can draw itself or holds a MuJoCo model."""

import io
import math
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
from PIL import Image, ImageOps

from rewardsmith.audit.records import Episode
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.parallel import run_jobs
from rewardsmith.core.types import Action
from rewardsmith.gymtools.runner import reset_env
from rewardsmith.gymtools.wrappers import bare
from rewardsmith.report.charts import data_url
from rewardsmith.report.mujoco_drawing import draw_episodes, physics_of

_FRAMES = 90
_SIZE = 320
_SECONDS = 30
_PAUSE, _STEPWISE_PAUSE = 70, 250  # milliseconds a frame


def animations(make: Callable[[], gym.Env], episodes: Sequence[Episode], shown: int) -> list[str] | None:
    """Return the first steps of episodes as image sources, at one speed, or `None` if the env cannot draw."""
    with closing(make()) as env:
        can_render = "rgb_array" in env.unwrapped.metadata.get("render_modes", ())
        has_model = physics_of(env) is not None
    stride = math.ceil(shown / _FRAMES)
    runs = [(episode.seed, episode.actions[:shown]) for episode in episodes]
    images = _rendered(make, runs, stride) if can_render else None
    if has_model and not isinstance(images, list):
        images = [_webp(frames, _PAUSE) for frames in draw_episodes(make, runs, stride, _SIZE)]
    if isinstance(images, Exception):
        warnings.warn(f"The env could not draw itself, so the page plots it: {images!r:.200}", stacklevel=2)
    return [data_url("image/webp", image) for image in images] if isinstance(images, list) else None


def _rendered(
    make: Callable[[], gym.Env], runs: Sequence[tuple[int, Sequence[Action]]], stride: int
) -> list[bytes] | Exception:
    jobs = [(make, seed, actions, stride) for seed, actions in runs]
    try:
        # In other processes: with no display, a renderer may abort the one that it runs in.
        images = dict(run_jobs(_animation, jobs, workers=2, timeout=_SECONDS))
    except Exception as error:
        return error
    failure = next((image for image in images.values() if isinstance(image, Exception)), None)
    return failure or [images[number] for number in range(len(runs))]  # type: ignore[misc]


def _animation(job: tuple[Callable[[], gym.Env], int, Sequence[Action], int]) -> bytes:
    make, seed, actions, stride = job
    # Some envs, such as highway-env's, draw nothing under SDL's "dummy" video driver.
    os.environ.update(SDL_VIDEODRIVER="offscreen", SDL_AUDIODRIVER="dummy", PYGAME_HIDE_SUPPORT_PROMPT="1")
    warnings.simplefilter("ignore")  # a renderer that fails is replaced by a plot
    env = _drawable(make)
    reset_env(env, seed)
    frames = [_frame(env)]
    for count, action in enumerate(actions, 1):
        env.step(action)
        if count % stride == 0 or count == len(actions):
            frames.append(_frame(env))
    env.close()
    is_stepwise = isinstance(env.action_space, gym.spaces.Discrete) and stride == 1
    return _webp(frames, _STEPWISE_PAUSE if is_stepwise else _PAUSE)


def _webp(frames: Sequence[Image.Image], pause: int) -> bytes:
    image = io.BytesIO()
    frames[0].save(
        image, "WEBP", save_all=True, append_images=frames[1:], duration=[pause] * (len(frames) - 1) + [1500], method=0
    )
    return image.getvalue()


def _drawable(make: Callable[[], gym.Env]) -> gym.Env:
    """Make the env with `render_mode="rgb_array"`. A factory takes no such argument, but many constructors need it."""
    with closing(make()) as probe:
        cls = type(probe.unwrapped)
    construct = cls.__init__

    def construct_drawable(self: gym.Env, *arguments: Any, **options: Any) -> None:
        construct(self, *arguments, **options | {"render_mode": "rgb_array"})

    try:
        with mock.patch.object(cls, "__init__", construct_drawable):
            env = bare(make())
    except RewardsmithError:  # this constructor has no such argument
        env = bare(make())
    env.unwrapped.render_mode = "rgb_array"
    return env


def _frame(env: gym.Env) -> Image.Image:
    pixels = np.asarray(env.render())
    if pixels.dtype.kind == "f" and pixels.max() <= 1:
        pixels = 255 * pixels
    frame = Image.fromarray(pixels.astype(np.uint8))
    small = max(frame.size) < _SIZE / 2
    return ImageOps.contain(frame, (_SIZE, _SIZE), Image.Resampling.NEAREST if small else Image.Resampling.BICUBIC)
