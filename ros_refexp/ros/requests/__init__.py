"""The request thread and its handlers."""
