"""Dataset readers, annotated scenes, and the disk caches of encoder outputs."""
