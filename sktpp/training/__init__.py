"""Batching, the skorch net and devices, shared by the neural families."""
