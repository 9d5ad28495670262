name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - name: Prepare Linux for the tests
        if: runner.os == 'Linux'
        # .ci/run can install packages only as root. The tests of real clients create network namespaces.
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq ripgrep shellcheck
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the demo and the sandbox's probes
        run: |
          python3 dev.py demo
          .venv/bin/toolcrib doctor
      - name: Run all tests and the linters
        if: runner.os == 'Linux'
        run: .ci/run
      - name: Run the portable tests
        if: runner.os == 'macOS' && !cancelled()
        # With CI set, a test would fail when its program, such as PostgreSQL, is missing.
        run: env -u CI python3 dev.py fast -p tests.portability.plugin
