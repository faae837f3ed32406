"""Reads the print in an image. `lines` finds its lines, `viewer` prompts the model, and `reading` joins the two."""
