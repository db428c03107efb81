"""Isolated sandboxes: their changes, patches and snapshots."""
