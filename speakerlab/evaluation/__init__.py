"""Protocols, experiments, metrics, confidence intervals and calibration. Rates are fractions."""
