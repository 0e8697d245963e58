"""The pictures on the page of a fix."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from rewardsmith.fix.records import Repaid
from rewardsmith.report.charts import COLOURS, chart
from rewardsmith.report.document import Picture, Pictures, Section


def before_and_after(exploit: Repaid, honest: Repaid, gamma: float, bad_name: str) -> list[Section]:
    """Show how the two episodes' returns grow, under the reward as written and as edited."""
    episodes = {bad_name: exploit, "honest": honest}
    before, after = (chart(partial(_returns, episodes, when, gamma)) for when in ("before", "after"))
    cards = [
        Picture(before, "Each episode's return by step, as the reward was written", "Before", "bad"),
        Picture(after, "Each episode's return by step, with the edits", "After", "good"),
    ]
    return [Section("The same two episodes", [Pictures(cards)])]


def _returns(episodes: dict[str, Repaid], when: str, gamma: float, axes: Axes) -> None:
    for (name, episode), colour in zip(episodes.items(), (COLOURS[1], COLOURS[0]), strict=True):
        paid = np.array(getattr(episode, when))
        totals = np.cumsum([0, *(paid * gamma ** np.arange(len(paid)))])
        axes.plot(totals, color=colour, label=name, linewidth=2, marker="o", markevery=[-1])
    axes.set(xlabel="step", ylabel="discounted return")
    axes.legend()
