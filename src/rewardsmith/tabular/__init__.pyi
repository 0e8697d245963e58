from .mdp import MDP as MDP
