"""A device's folder: what the agent writes for applications, and what they leave for it."""
