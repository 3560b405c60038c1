"""The reference site: page models, their rendering, and the glue to mkdocs."""
