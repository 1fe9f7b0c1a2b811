name: Wheels

on:
  pull_request:
    paths: [setup.py, pyproject.toml, MANIFEST.in, "hterf/**.pyx", "hterf/**.pxd", "hterf/**.h"]
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: Build and test on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        # Each runner builds for its own architecture, so each wheel is tested natively.
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-26-intel, windows-latest]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install "cibuildwheel>=4.4"
      - run: cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.os }}
          path: wheelhouse/*.whl

  sdist:
    name: Build and test the source distribution
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pipx run build --sdist
      - run: pip install "$(echo dist/*.tar.gz)[test]"
      - run: pytest "$GITHUB_WORKSPACE/tests"
        working-directory: ${{ runner.temp }}
      - uses: actions/upload-artifact@v7
        with:
          name: dist-source
          path: dist/*.tar.gz
