from tests.python.log.conftest import log  # noqa: F401 - It also sets Hypothesis up.
