"""The node's output publishers and tf2 lookups."""
