name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    # Debian and root, for the browser that .ci/run installs. --init reaps the processes that tests orphan.
    container:
      image: python:3.11-bookworm
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: .ci/run

  oldest-torch:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    container:
      image: python:3.11-bookworm
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: python -m pip install tox
      - run: tox -e dataloader-oldest -- -m "not exhaustive"
