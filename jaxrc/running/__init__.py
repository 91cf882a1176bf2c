"""How a reservoir is driven."""
