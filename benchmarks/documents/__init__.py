"""The time to a document, beside llama-server."""
