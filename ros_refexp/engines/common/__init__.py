"""Graph descriptions, the cache and the backend interface."""
