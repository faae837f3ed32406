"""Scores versions on labelled cases before they ship, and answers the playground.

`labelled_texts` stores the cases. `score_jobs` queues one job for each version and model file, in a queue of its own,
so that scoring never delays a publish. `service` runs in a worker that has a model, and stores what the model
extracts from each case. `reports` compares that with the labels when someone asks, so a corrected label or another
baseline needs no second run. This package never imports the model's code.
"""
