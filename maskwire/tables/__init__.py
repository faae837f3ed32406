"""Reads files of rows: workbooks, CSV, TSV, JSON Lines and text.

`records.open_records` is the entry point. `cell_text` reads numbers and dates as spreadsheets write them, and
`row_times` finds each row's reference time.
"""
