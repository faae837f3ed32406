"""The registry's side of sync. This is the only part that holds the online key."""
