"""The admin UI: pages rendered on the server from the same service functions that the API calls."""
