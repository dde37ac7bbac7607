"""Programs may import `underwatch.linux.variables` by this name too."""

import sys

from underwatch.linux.variables import *  # noqa: F403

sys.modules[__name__] = sys.modules["underwatch.linux.variables"]
