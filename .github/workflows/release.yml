# A tag such as v0.1.0 makes a draft release, with a static binary and an image for amd64 and for arm64.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      NAME: etld-${{ github.ref_name }}-linux-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the image, and take the binary out of it
        run: |
          docker build --file docker/Dockerfile --tag etld .
          mkdir "$NAME" dist
          docker cp "$(docker create etld):/usr/local/bin/etld" "$NAME/etld"
      - name: Try both
        run: |
          test "$("$NAME/etld" --version)" = "etld ${GITHUB_REF_NAME#v}"
          ldd "$NAME/etld" 2>&1 | grep -E 'statically linked|not a dynamic executable'
          "$NAME/etld" init "$RUNNER_TEMP/project"
          "$NAME/etld" -c "$RUNNER_TEMP/project" run
          docker run --rm --volume "$PWD/examples/demo:/project:ro" etld run
      - name: Pack
        run: |
          cp LICENSE LICENSE-DejaVu README.md CHANGELOG.md "$NAME"
          tar -czf "dist/$NAME.tar.gz" "$NAME"
          docker save --output "dist/$NAME-image.tar" etld
          gzip "dist/$NAME-image.tar"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist

  release:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Draft the release, with the changelog's section for this version
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk -v version="${GITHUB_REF_NAME#v}" '/^## / { keep = $2 == version; next } keep' CHANGELOG.md > notes.md
          test -s notes.md
          (cd dist && sha256sum etld-* > SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file notes.md dist/*
