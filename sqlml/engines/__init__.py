"""A dialect renders an engine's SQL, and a backend executes it."""
