"""The sqlml schema: migrations, shared views and routines, and privileges."""
