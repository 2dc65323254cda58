name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: debian:12
      # BOINC's client is tested in a network namespace, which a plain container cannot make.
      options: --init --privileged --shm-size 1g
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
