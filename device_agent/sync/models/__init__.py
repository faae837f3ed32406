"""Model delivery: which model a device runs and which it should, and the slow work that prepares the next one."""
