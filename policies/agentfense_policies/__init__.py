"""Path rules and presets. Pure decisions: nothing here touches a sandbox."""
