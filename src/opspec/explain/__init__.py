"""Words what inference found: blame, advice, and where inferred values come from."""
