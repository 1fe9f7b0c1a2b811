name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    name: Lint, types, docs, the wheel and the tests
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.14
            3.15
      - run: .ci/run

  sanitizers:
    name: Kernels with bounds checks, AddressSanitizer and UBSan
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: .ci/platforms sanitizers tests/kernels tests/forest tests/learner tests/scoring

  clang:
    name: Tests with Clang, which passes vectors its own way
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: CC=clang pip install -e ".[test]"
      - run: pytest -n auto

  free-threaded:
    name: Kernels on free-threaded Python
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: 3.15t
      # polars, which most other tests import, has no free-threaded build.
      - run: pip install -e . pandas pytest
      - run: pytest tests/kernels tests/forest tests/scoring/test_version_1.py tests/test_examples.py
