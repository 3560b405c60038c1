"""What an editor asks about a text. The language server and the playground both use it."""
