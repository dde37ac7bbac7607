"""Programs may import `underwatch.host` by this name too."""

import sys

from underwatch.host import *  # noqa: F403

sys.modules[__name__] = sys.modules["underwatch.host"]
