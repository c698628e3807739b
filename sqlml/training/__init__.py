"""Training runs: their plans, limits, watermarks, gate and procedures."""
