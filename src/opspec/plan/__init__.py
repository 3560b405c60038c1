"""The resolved network: its nodes, costs, tables, diagram and JSON."""
