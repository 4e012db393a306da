# Builds the ready-made archives, tries the MSVC one with Visual Studio, and on a tag drafts a release.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  archives:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: tests-c/windows/apt-install cmake
      - run: release/make-archives dist
      - uses: actions/upload-artifact@v4
        with:
          name: archives
          path: dist

  visual-studio:
    needs: archives
    runs-on: windows-2022
    strategy:
      fail-fast: false
      matrix:
        configuration: [Debug, Release]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: archives
      - name: README's first commands
        run: |
          $PSNativeCommandUseErrorActionPreference = $true
          Expand-Archive vtheap-*-windows-msvc.zip .
          cd vtheap-*-windows-msvc
          cmake -S share/vtheap/example -B build "-DCMAKE_PREFIX_PATH=$PWD"
          cmake --build build
          build\Debug\example.exe
      - run: cmake -S tests-c/windows -B harness "-DCMAKE_PREFIX_PATH=$(Resolve-Path vtheap-*-windows-msvc)"
      - run: cmake --build harness --config ${{ matrix.configuration }} --parallel
      - run: ctest --test-dir harness -C ${{ matrix.configuration }} --output-on-failure --no-tests=error

  from-source:
    runs-on: windows-2022
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: cargo run --example containers
      - run: cargo test

  publish:
    needs: visual-studio
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: archives
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag vtheap-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
