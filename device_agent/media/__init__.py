"""Recordings and images as inputs: read by a library, checked against limits, and held in memory."""
