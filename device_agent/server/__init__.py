"""The OpenAI-compatible HTTP server on a device. Its interface is HTTP; its modules are private."""
