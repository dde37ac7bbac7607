"""Services that are built on probes, and the file that asks for them: see docs/policy.md."""

from underwatch.policy.enforcement import Enforcement, enforce
from underwatch.policy.file import Policy, read_policy
from underwatch.toml_sections import PolicyError

__all__ = ["Enforcement", "Policy", "PolicyError", "enforce", "read_policy"]
