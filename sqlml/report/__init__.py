"""The HTML report on one version of a model."""
