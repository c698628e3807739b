"""Opens data sources, loads files and data frames, and writes output tables."""
