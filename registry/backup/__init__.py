"""Export and import of the whole registry. Nothing here names the tables: it works from their metadata."""
