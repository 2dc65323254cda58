site_name: gausskit
site_dir: build/site
# So that the site can be read from the disk, with no server.
use_directory_urls: false
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [README.md, CONTRIBUTING.md, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            group_by_category: false
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - NumPy: start-numpy.md
      - PyTorch or JAX: start-frameworks.md
      - The shell: start-shell.md
      - A heat problem: start-heat.md
  - Linear algebra: [library.md, equivalents.md, frameworks.md, accuracy.md]
  - The shell: [commands.md, files.md, classic.md]
  - Heat: [heat.md, heat-in-time.md, problem-file.md, heat-validation.md]
  - Running: [devices.md, long-runs.md, clusters.md, boinc.md, performance.md]
  - reference.md
  - Developing: [CONTRIBUTING.md, architecture.md]
