"""Audit, repair and shape reinforcement-learning rewards.

The public names are listed in `__init__.pyi`. Each is imported when it is first used.
"""

import lazy_loader

from rewardsmith import audit, compare
from rewardsmith.envs.registry import register_envs

# `rs.audit` and `rs.compare` are functions. Python binds a subpackage's name once, at its first import,
# so importing the two empty packages now and dropping their names leaves the names free for good.
del audit, compare

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_envs()
