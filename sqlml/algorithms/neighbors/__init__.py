"""The encoder, estimator and search task of nearest neighbors."""
