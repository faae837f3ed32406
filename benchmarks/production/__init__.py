"""The registry as production runs it: replicas, failures, rates and sizes."""
