"""Sandboxes through their lives, with their files, disks and networks."""
