"""The language server: the protocol, and the state of the files that an editor has open."""
