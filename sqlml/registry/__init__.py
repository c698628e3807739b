"""The stored models, their definitions, settings and versions."""
