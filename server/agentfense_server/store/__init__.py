"""Codebases and their branches, in SQLite and as blobs."""
