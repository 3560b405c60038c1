"""Records a model as a graph, and rewrites that to do less work."""
