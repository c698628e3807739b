"""Development scripts, which are excluded from the wheel."""
