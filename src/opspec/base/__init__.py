"""What every other part uses: diagnostics, spans, limits, dtypes and files."""
