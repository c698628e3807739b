"""Cross-validation, grid search and the comparison of models."""
