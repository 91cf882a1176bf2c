"""Looking for better reservoirs: sweeps and optimisation."""
