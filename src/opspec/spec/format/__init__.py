"""The spec format: its model, how a file is read into it, and its static checks."""
