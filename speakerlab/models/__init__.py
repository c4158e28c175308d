"""Features, HMMs and DTW. Arrays in, arrays out, no files; features are (frames, dimensions)."""
