"""Which programs may use the hypervisor's network card: see docs/network.md."""

from underwatch.trust.building import build_manifest
from underwatch.trust.manifest import Manifest, read_manifest

__all__ = ["Manifest", "build_manifest", "read_manifest"]
