"""Errors, options, results and other types shared by all sqlml packages."""
