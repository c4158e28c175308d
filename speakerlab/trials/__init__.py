"""The trial table, its target labels, and the formats of trial lists, keys and score files."""
