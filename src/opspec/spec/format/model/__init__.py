"""What a spec file may say. The loader, the JSON Schema and the format's page all read this."""
