"""Corpora and benchmarks: audio decoding, layouts, manifests, test conditions, downloads and the synthetic demo."""
