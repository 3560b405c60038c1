INHERIT: templates/project/theme.yml

site_name: opspec
site_description: Neural-network operations as TOML specs, with shape inference in both directions.

# The plugin generates reference/, and lists each index's pages under it.
plugins:
  - search: { separator: '(?:[\s\-.,:()\[\]_]|\btorch\.)+' }  # so that a part of a name is a word
  - opspec

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - Home: index.md
  - Manual:
      - Start:
          - getting-started.md
          - coming-from.md
          - vit.md
          - tutorial.md
      - Bring a model in:
          - importing.md
          - checkpoints.md
          - loading-weights.md
          - key-maps.md
      - Networks:
          - networks.md
          - inference.md
          - reports.md
          - editors.md
          - playground.md
      - Models:
          - models.md
          - saving.md
          - export.md
          - freezing.md
          - streaming.md
          - generating.md
          - scaling.md
      - Your own ops:
          - writing-an-op.md
          - op-shapes.md
          - op-code.md
          - op-families.md
          - step-forms.md
          - testing-ops.md
          - changing-ops.md
          - site.md
      - Look up:
          - python-api.md
          - cli.md
          - trust-and-limits.md
          - performance.md
          - conformance.md
          - architecture.md
  - Ops: [reference/ops/index.md]
  - Networks: [reference/networks/index.md]
  - Playground: reference/playground.md
  - Spec format: reference/spec-format.md
  - Errors: [reference/errors/index.md]
