"""Devices: their enrolment and keys, what each should run, and what they report."""
