"""Clarification dialogue: ask which candidate is the target, and resolve the reply."""
