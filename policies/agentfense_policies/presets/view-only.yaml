# Names, sizes and times are visible. Contents are not.
rules:
  - {pattern: "**/*", permission: view}
