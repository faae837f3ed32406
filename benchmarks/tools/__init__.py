"""How often function calls are right, and whether small talk and planted orders cause calls."""
