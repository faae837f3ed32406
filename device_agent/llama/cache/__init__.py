"""Decides what the KV cache holds, and keeps the starts of prompts in memory and on disk."""
