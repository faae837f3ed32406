"""Gives other inference engines the schemas of a device's store."""
