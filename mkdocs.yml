site_name: cassorm
strict: true
use_directory_urls: false # so that the site can be read from the disk
exclude_docs: __pycache__/
watch: [cassorm]

theme:
  name: readthedocs
  highlightjs: false # it would come from another host
  navigation_depth: 2
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - coming-from.md
  - Using it:
      - models.md
      - values.md
      - sessions.md
      - queries.md
      - guarantees.md
      - ttl.md
      - asyncio.md
      - sqlalchemy-habits.md
      - testing.md
      - dev-server.md
  - Running it:
      - engines.md
      - connections.md
      - operations.md
      - upgrades.md
      - import-export.md
      - performance.md
      - sizing.md
  - Inside:
      - storage.md
      - architecture.md
      - reference.md
