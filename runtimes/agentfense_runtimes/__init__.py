"""Isolated places to run commands: workspace, gate, guest, cgroups and bubblewrap."""
