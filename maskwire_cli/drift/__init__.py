"""Turns drift advice into a pull request.

`pull_request` is the entry point. `suggestion` decides what may leave the registry, `source_edits` changes the author's
files, `repository` commits and pushes, `forges` calls GitHub or GitLab, and `markdown` writes the text.
"""
