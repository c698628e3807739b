"""Encoders, which convert a source's columns to the inputs of an estimator."""
