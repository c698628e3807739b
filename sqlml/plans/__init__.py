"""A plan is a list of steps. The runner executes it, and the emitter writes it out as SQL."""
