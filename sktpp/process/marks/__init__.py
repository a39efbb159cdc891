"""Marks: the values and attributes of events, as every process draws and scores them."""
