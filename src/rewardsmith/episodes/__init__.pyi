from .history import AddHistory as AddHistory
from .play import FreePlay as FreePlay
from .play import free_play as free_play
