"""Gives a trainer the device's training code, which the registry may not import.

`runner` runs in the trainer, and `child` in its child processes, which hold no credentials of the registry.
"""
