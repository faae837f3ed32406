"""Reads one window of a text with the model, and collects the candidate values of each field."""
