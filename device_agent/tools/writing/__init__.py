"""The model's side of a call: its prompt, its own syntax, and arguments that are written under the masks."""
