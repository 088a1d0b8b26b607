"""The torch networks and their losses, for training and export. May import `core`."""
