"""Programs may import `underwatch.extras` by this name too."""

import sys

from underwatch.extras import *  # noqa: F403

sys.modules[__name__] = sys.modules["underwatch.extras"]
