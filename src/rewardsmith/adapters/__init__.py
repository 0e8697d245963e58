"""Connections to Gymnasium, Stable-Baselines3 and TRL. Episode boundaries are handled here only."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["sb3"])  # for `rs.sb3`
