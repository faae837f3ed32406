"""The pages, one module for each part of the menu. Each lists its handlers by role, as `PAGES`."""
