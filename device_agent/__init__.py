"""The device side: sync, the on-disk store and generation."""
