"""Models from the Hugging Face hub, for the demo and for training: fetching them, and converting them to GGUF."""
