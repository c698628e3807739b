"""Stored functions, batch prediction, access and business rules."""
