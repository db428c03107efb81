# Everything can be read and changed, secrets included.
rules:
  - {pattern: "**/*", permission: write}
