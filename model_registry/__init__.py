"""Versions of a model: finding, sealing, vetting, promoting and loading them."""
