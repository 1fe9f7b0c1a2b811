site_name: hterf
site_description: Fast causal forests for Python

nav:
  - Start:
      - Quick start: index.md
      - Tutorial: tutorial.md
  - Guides:
      - Choose an estimator: estimators.md
      - Prepare the data: inputs.md
      - Estimate and check averages: inference.md
      - Decide whom to treat: decisions.md
      - Read a row's interval: intervals.md
      - Deploy: deployment.md
      - Come from grf or EconML: migrating.md
      - Troubleshoot: troubleshooting.md
  - Reference:
      - API: api.md
      - Method: method.md
      - File format: file-format.md
      - Development: development.md
  - Evidence:
      - Accuracy: accuracy.md
      - Benchmarks: benchmarks.md
      - The paper's tables: paper.md

theme:
  name: material
  features: [content.code.copy, navigation.sections]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - admonition
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js

validation:
  anchors: warn
  omitted_files: warn
