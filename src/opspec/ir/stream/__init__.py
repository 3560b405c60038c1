"""How a network goes on along a time axis: what each call does with it, and what it keeps."""
