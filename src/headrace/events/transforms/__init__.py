"""Changes to events, made before they are counted into frames."""
