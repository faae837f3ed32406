"""The gates of a staged rollout. `evidence` reads their data from the database; the other modules have no I/O.

`verdicts` lists the gates. `comparison` compares each device with its own past on the `measures`, and `silence`
compares how many devices have stopped reporting.
"""
