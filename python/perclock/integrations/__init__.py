"""perclock inside other tools."""
