"""Inspection of sources and stored versions: summaries, evaluation, drift and health."""
