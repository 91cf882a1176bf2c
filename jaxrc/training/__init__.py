"""Fitting readouts, and scoring and using the fitted models."""
