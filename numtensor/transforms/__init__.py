"""Function transforms. Each runs its function at a new level."""
