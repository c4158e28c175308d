"""Plots, explorers and the recorder.

A `plot_` function draws on `ax`, or on a new figure if `ax` is None, and returns the axes. It never shows or saves.
"""
