"""The evidence of a run in one archive. See docs/bundles.md."""

from underwatch.bundle.archive import is_bundle
from underwatch.bundle.checking import CheckedBundle, verify_bundle
from underwatch.bundle.making import make_bundle

__all__ = ["CheckedBundle", "is_bundle", "make_bundle", "verify_bundle"]
