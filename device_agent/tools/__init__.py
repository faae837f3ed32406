"""Function calls: the model writes them in its own syntax under the masks, and the user's words must support them.

`writing` drafts one call, `review` checks it against `evidence`, `planner` decides which calls there are,
`confirmation` holds those that untrusted text caused, and `results` runs the last checks.
"""
