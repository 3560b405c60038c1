"""Tables, summaries and diagrams of a resolved network."""
