# The Makefile's tools and settings, so that a commit is checked as CI will check it.
repos:
  - repo: local
    hooks:
      - id: lint
        name: make lint
        entry: make lint
        language: system
        files: \.(py|cl|toml)$|^\.clang-format$
        pass_filenames: false
      - id: docs
        name: make docs
        entry: make docs
        language: system
        files: \.md$|^docs/|^mkdocs\.yml$
        pass_filenames: false
