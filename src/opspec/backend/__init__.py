"""Everything that needs torch: modules, weights, export and freezing."""
