"""Each method's handler, which only translates."""
