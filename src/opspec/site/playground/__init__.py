"""Adds the playground to a site: its scripts, the package itself, and what they run on."""
