"""Reading the user's frame: its columns, times and labels, and what they must satisfy."""
