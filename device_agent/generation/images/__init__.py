"""Fills a schema from an image. A value is unflagged only if its label is printed, and two readings of it agree."""

from device_agent.generation.images.extraction import load_projector, read_image
from device_agent.vision.viewer import Viewer

__all__ = ["Viewer", "load_projector", "read_image"]
