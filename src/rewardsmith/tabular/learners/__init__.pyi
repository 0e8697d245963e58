from .algorithms import DynaQ as DynaQ
from .algorithms import DynaQPlus as DynaQPlus
from .algorithms import MonteCarlo as MonteCarlo
from .algorithms import QLearning as QLearning
from .algorithms import Sarsa as Sarsa
from .algorithms import SoftQLearning as SoftQLearning
from .learner import Learner as Learner
