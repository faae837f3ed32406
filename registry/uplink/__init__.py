"""Takes the users' content that devices send: questions for the cloud, recordings, rule checks and uploaded results.

It logs none of that content, and stores only uploaded results. It hands reported cases to `registry.review`.
"""
