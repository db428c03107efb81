# Everything can be changed, but secrets are hidden.
rules:
  - {pattern: "**/*", permission: write}
  - {pattern: "**/.env*", permission: none, priority: 100}
  - {pattern: "**/secrets/**", permission: none, priority: 100}
  - {pattern: "**/*.key", permission: none, priority: 100}
  - {pattern: "**/*.pem", permission: none, priority: 100}
