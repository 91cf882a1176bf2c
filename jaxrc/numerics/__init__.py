"""Integrators, least squares and polynomials: arrays in, arrays out."""
