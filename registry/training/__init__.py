"""Trains adapters as jobs, in a queue and a process of their own, so that training never delays a publish.

`requests` starts, describes and cancels a job. `service` runs in a trainer: it takes a job, reads its `inputs`, has the
adapter trained, and hands it to an ordinary publish job. This package never imports the training code.
"""
