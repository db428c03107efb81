"""REST, derived from the `google.api.http` annotations. It has no logic of its own."""
