"""Works out which version of each schema a device should run.

`catalog` loads the rollouts, pins and builds from the database, and `recalls` loads what devices ran before a rollout
that was undone. `targets` and `cohorts` then decide, with no I/O.
"""
