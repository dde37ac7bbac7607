"""Puts Underwatch on a machine's EFI system partition or on a USB stick, and takes it off again."""

from underwatch.installing.esp import install, plan_install, plan_uninstall, uninstall
from underwatch.installing.plan import InstallPlan
from underwatch.installing.standalone import make_image, plan_image, sign

__all__ = [
    "InstallPlan",
    "install",
    "make_image",
    "plan_image",
    "plan_install",
    "plan_uninstall",
    "sign",
    "uninstall",
]
