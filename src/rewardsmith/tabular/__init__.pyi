from . import learners as learners
from .mdp import MDP as MDP
from .solver.api import Solution as Solution
from .solver.api import evaluate as evaluate
from .solver.api import solve as solve
