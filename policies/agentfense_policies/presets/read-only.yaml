# Everything can be read, and nothing changed.
rules:
  - {pattern: "**/*", permission: read}
