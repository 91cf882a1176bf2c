"""What every layer uses: parameters, checks at the boundary, keys, progress and atomic files."""
