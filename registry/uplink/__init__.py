"""Takes the users' text that devices send: the cloud relay, the rules webhook and uploaded results.

It logs none of that text, and stores only uploaded results. It hands reported cases to `registry.review`.
"""
