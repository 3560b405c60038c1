"""What a layer must not do unless its spec declares it."""
