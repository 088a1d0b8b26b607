"""Parameters, publishers, subscriptions, conversions and diagnostics, shared by both workers."""
