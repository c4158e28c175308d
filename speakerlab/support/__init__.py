"""Infrastructure for every layer: errors, settings, files, provenance, the cache, workers and compilation."""
