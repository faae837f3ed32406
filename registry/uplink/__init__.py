"""The only part of the registry that handles users' text: the cloud relay, the rules webhook and uploaded results.

It logs none of that text, and stores only uploaded results.
"""
