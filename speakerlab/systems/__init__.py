"""Scoring systems behind one protocol, their trained backends, cohorts and score normalisation."""
