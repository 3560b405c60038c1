"""What must hold of a generated call."""
