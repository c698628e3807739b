"""Decision trees, random forests and gradient boosting. See sql/trees/train.sql."""
