"""Promoting, copying, scheduling, upgrading and uninstalling models."""
