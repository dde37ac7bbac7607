"""Libraries that only some users install."""

from importlib.util import find_spec

from underwatch.errors import UnderwatchError


def require(module: str, *, extra: str) -> None:
    if find_spec(module) is None:
        raise UnderwatchError(f"this needs {module}: run `pip install 'underwatch[{extra}]'`")
