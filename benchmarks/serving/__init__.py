"""Maskwire's plugin in vLLM. `steps` runs in vLLM's environment, and `accuracy` in ours."""
