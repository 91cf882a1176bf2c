"""Array checks, parameters and the numerical kernels that know nothing of reservoirs."""
