"""What `resolve` gives: the plan of a network, and its JSON."""
