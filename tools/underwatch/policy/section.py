"""Programs may import `underwatch.toml_sections` by this name too."""

import sys

from underwatch.toml_sections import *  # noqa: F403

sys.modules[__name__] = sys.modules["underwatch.toml_sections"]
