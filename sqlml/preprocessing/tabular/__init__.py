"""The selection and encoding of numeric and categorical features."""
