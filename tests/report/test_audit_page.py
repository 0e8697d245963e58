import base64
import io
import os
import re

import gymnasium as gym
import numpy as np
from PIL import Image

import rewardsmith as rs
from tests.audit.corridors import Corridor

HOSTILE = "</td><script>document.title='x'</script>[bold]$a$"


def test_the_page_is_self_contained_and_keeps_names_as_text(tmp_path, browser):
    env = type("Named", (Corridor,), {"action_names": (HOSTILE,) * 3})(shaped=False)
    report = rs.audit(env, bonus={HOSTILE: "0.1", "cost": "-0.01"})
    report.save_html(tmp_path / "report.html")
    page = browser(tmp_path / "report.html")
    assert "<script" not in page
    assert page.count("&lt;script&gt;") >= 3
    assert all(source.startswith("data:image/svg") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert all(words in page for words in ("stalls instead", "Each term's part", "How much bonus", "rs.load("))
    assert HOSTILE in str(report)


def test_an_env_that_renders_is_animated():
    report = rs.audit(gym.make("FrozenLake-v1", is_slippery=False), bonus="0.1 * (next_obs > obs)")
    images = re.findall(r"data:image/webp;base64,([^\"]*)", report.to_html())
    exploit, honest = (Image.open(io.BytesIO(base64.b64decode(image))) for image in images)
    assert exploit.n_frames > honest.n_frames == len(report.honest.actions) + 1


def test_a_safe_report_displays_in_a_notebook():
    assert "Every best agent" in rs.audit(Corridor(False), bonus="-0.001")._repr_html_()


def test_a_renderer_that_is_built_with_the_env_and_draws_small_float_frames():
    class Drawn(Corridor):
        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

        def __init__(self, render_mode=None):
            super().__init__(shaped=False)
            self.canvas = np.eye(self.length)[:, None, :, None] * np.ones(3) if render_mode else None

        def render(self):
            is_enabled = os.environ.get("SDL_VIDEODRIVER") != "dummy"  # as in highway-env
            return is_enabled * self.canvas[self.cell]

    page = rs.audit(lambda: Drawn(), bonus="0.1").to_html()
    frame = Image.open(io.BytesIO(base64.b64decode(re.findall(r"data:image/webp;base64,([^\"]*)", page)[1])))
    assert frame.width == 320
    assert frame.convert("L").getpixel((20, 20)) > 240 > 15 > frame.convert("L").getpixel((300, 20))
