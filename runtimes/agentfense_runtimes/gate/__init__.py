"""The gate: exact answers for refused paths. It can be raced, so it is never the security boundary."""
