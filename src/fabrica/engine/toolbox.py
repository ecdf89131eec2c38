from fabrica.core.toolbox import *  # noqa: F403
