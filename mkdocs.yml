# The manual as a site: `make docs` builds it, and `make docs-serve` shows it.
# docs/site_hooks.py lays the site out like the repository, so the paths below start at the repository's root.
site_name: playmill
site_description: Turns recordings of play into training data.
use_directory_urls: false
hooks: [docs/site_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The theme would otherwise load its fonts from Google.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }
extra:
  generator: false
extra_css: [docs/site.css]

plugins:
  - search:
      # A search for `video.size` keeps it whole, and one for `block_seconds` finds `split.block_seconds`.
      separator: '[\s\-,:=/()\[\]"]+|playmill\.|\.(?![a-z])|\.(?=[a-z]+_)'
  - mkdocstrings:
      handlers:
        python:
          paths: [pipelines]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as GitHub gives, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Start:
      - Overview: README.md
      - docs/index.md
      - docs/tutorial.md
      - docs/notebooks.md
      - docs/glossary.md
  - Record:
      - docs/screen.md
      - docs/recording.md
  - Curate:
      - docs/review.md
      - docs/audits.md
      - docs/scores.md
      - docs/search.md
      - docs/columns.md
      - docs/splits.md
  - Train:
      - docs/training.md
      - docs/recipes.md
      - docs/live.md
      - docs/gpu.md
      - docs/from-tedd.md
  - Keep and share:
      - docs/storage.md
      - docs/store.md
      - docs/sharing.md
      - docs/dagster.md
      - docs/deployment.md
  - Reference:
      - docs/commands.md
      - docs/settings.md
      - docs/api.md
      - docs/formats.md
      - docs/screen-logs.md
      - docs/joining.md
      - docs/adding-a-format.md
      - docs/dataset.md
      - docs/performance.md
  - Message codes:
      - docs/rejections.md
      - docs/warnings.md
  - The project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/architecture.md
