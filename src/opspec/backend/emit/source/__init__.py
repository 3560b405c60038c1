"""Python source as such: folding it, pruning it, naming it and laying it out."""
