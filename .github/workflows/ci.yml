name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      # The Docker suite builds on the public base images, as a user does.
      ETLD_TEST_NO_REGISTRY: "0"
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" bash .ci/run
