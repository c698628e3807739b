"""The tasks that predict a target: classification and regression."""
