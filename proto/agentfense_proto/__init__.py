"""The wire contract: messages, the error classes and their wire form."""
