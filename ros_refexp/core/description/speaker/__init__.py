"""Inference with the speaker of Yu et al. (2016)."""
