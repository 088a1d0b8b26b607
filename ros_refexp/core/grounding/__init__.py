"""Score the cells against a command, and decide between FOUND, AMBIGUOUS and NOT_FOUND."""
