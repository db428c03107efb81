"""What is checked and claimed before the server takes a call."""
