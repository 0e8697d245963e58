from .checks import check_setup as check_setup
from .vec_env import ShapedVecEnv as ShapedVecEnv
