"""Extracts a document from each of many rows.

`run.extract` is the entry point. `inputs` reads rows from Python values or from a file. `results_file` and `settings`
let a run resume. `marked_rows` adds the results to the input's table, `sheet_writers` writes that as a workbook or CSV,
and `sheet_file` keeps it from replacing anyone's work. `expected` and `scoring` compare the results with labels.
"""
