"""A rollout's *subject* is a schema's version or a model. This package has all that differs between the two.

The models of one role form one stack of rollouts, as the versions of one schema do. The stack is named as
`registry.db.tables.models.subject_of` says, and a model's name stands where a version's number would.
`stacks` finds a stack by the name that a user typed. `model_checks` has what a model must pass before its rollout
starts, and `model_evidence` reads its gates' data.
"""
