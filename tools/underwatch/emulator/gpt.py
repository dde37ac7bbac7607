"""Programs may import `underwatch.gpt` by this name too."""

import sys

from underwatch.gpt import *  # noqa: F403

sys.modules[__name__] = sys.modules["underwatch.gpt"]
