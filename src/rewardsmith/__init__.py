"""Audit, repair and shape reinforcement-learning rewards.

The public names are listed in `__init__.pyi`. Each is imported when it is first used.
"""

import copyreg
import importlib
import sys

import lazy_loader

from rewardsmith.envs.registry import register_envs

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# To keep `rs.audit` a function beside the subpackage of that name, lazy_loader gives this module another class.
# cloudpickle knows only the usual one, and must send `lambda: rs.shape(...)` to worker processes.
copyreg.pickle(type(sys.modules[__name__]), lambda module: (importlib.import_module, (module.__name__,)))

register_envs()
