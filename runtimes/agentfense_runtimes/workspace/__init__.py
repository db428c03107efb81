"""The files that a sandbox sees, and how changes travel between it and its codebase."""
