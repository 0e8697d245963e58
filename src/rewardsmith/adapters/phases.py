"""The `info` keys by which free play tells the layers around it which phase a step belongs to."""

from collections.abc import Mapping
from typing import Any

PHASE, WITHHELD, STEPS_LEFT = "phase", "withheld_reward", "play_steps_left"
PLAY, SCORED = "play", "scored"


def was_play(info: Mapping[str, Any]) -> Any:
    """Return whether a step was free play: a bool, or one for each env if `info` is a vector env's."""
    return STEPS_LEFT in info and info[PHASE] == PLAY
