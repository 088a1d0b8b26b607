"""The SSG head of Chen et al. (2018)."""
