"""Tells people of alerts, and keeps the chain's head elsewhere. See docs/appliance.md."""
