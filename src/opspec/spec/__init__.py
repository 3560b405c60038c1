"""Op specs: their model, loader, static checks, argument classes and registry."""
