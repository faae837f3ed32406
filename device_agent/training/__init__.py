"""Trains an adapter: a LoRA that makes a model's hidden states better at one schema's fields, and its taggers.

`run` has the steps. `tuning` and `network` need PyTorch, so they are imported only when training starts.
"""

from device_agent.training.run import MIN_EXAMPLES, check_trainable, train_adapter

__all__ = ["MIN_EXAMPLES", "check_trainable", "train_adapter"]
