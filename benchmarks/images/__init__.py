"""Reads drawn receipts and forms with a vision model: see docs/benchmarks/images.md."""
