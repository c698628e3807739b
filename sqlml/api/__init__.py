"""The Python interface: Database and Model."""
