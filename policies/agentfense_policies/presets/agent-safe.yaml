# The code can be read, results go to two folders, and secrets and git's history are hidden.
rules:
  - {pattern: "**/*", permission: read}
  - {pattern: "/output/**", permission: write, priority: 10}
  - {pattern: "/tmp/**", permission: write, priority: 10}
  - {pattern: "**/.env*", permission: none, priority: 100}
  - {pattern: "**/secrets/**", permission: none, priority: 100}
  - {pattern: "**/*.key", permission: none, priority: 100}
  - {pattern: "**/*.pem", permission: none, priority: 100}
  - {pattern: "**/credentials*", permission: none, priority: 100}
  - {pattern: "**/.git/**", permission: none, priority: 50}
