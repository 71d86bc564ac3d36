"""Manual sharding: each device has a tensor of its own, and the user writes the collectives."""
