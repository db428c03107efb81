"""A command's run, its output, its errors and its grants."""
