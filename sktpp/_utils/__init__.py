"""Plumbing that knows nothing of logs or models."""
