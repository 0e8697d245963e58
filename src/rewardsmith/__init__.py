"""Audit, repair and shape reinforcement-learning rewards.

The public names are listed in `__init__.pyi`. Each is imported when it is first used.
"""

import copyreg
import importlib.util
import sys

import lazy_loader

from rewardsmith.envs.registry import register_envs

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)

# `help(rs)` and `import *` touch every listed name, so list only those whose extra is installed.
_NEEDS = {"DeepSoftQ": "torch", "sb3": "stable_baselines3"}
__all__ = [name for name in __all__ if name not in _NEEDS or importlib.util.find_spec(_NEEDS[name])]
__dir__ = __all__.copy

# To keep `rs.audit` a function beside the subpackage of that name, lazy_loader gives this module another class.
# cloudpickle knows only the usual one, and must send `lambda: rs.shape(...)` to worker processes.
copyreg.pickle(type(sys.modules[__name__]), lambda module: (importlib.import_module, (module.__name__,)))

register_envs()
