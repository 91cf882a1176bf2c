"""The reservoir interface and the reservoirs that implement it."""
