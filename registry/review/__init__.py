"""Keeps the flagged, corrected and stopped cases that devices report, until they teach a version.

`receiving` stores them, `verdicts` lists them and records what a reviewer decides, `deletion` forgets them, and
`teaching` gives them to a publish or a training job. A case's states are:

    waiting ──accept──> accepted ──a publish──> published        any state ──delete──> deleted
        ├────confirm──> confirmed (a text that the guard should stop)
        └────reject───> rejected
"""
