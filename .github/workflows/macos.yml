name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      runner:
        description: The label of a runner with an Apple GPU
        default: macos-15

permissions:
  contents: read

jobs:
  check:
    runs-on: ${{ inputs.runner || 'macos-15' }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4

      - name: Build
        run: scripts/build

      - name: Build and install the library
        run: cmake --build build && cmake --install build --prefix prefix && prefix/bin/temper devices

      # The build carries on without a metallib, so that a Mac without Xcode can build. Here it must not.
      - name: Require that Apple's compiler accepted the kernels
        run: test -s build/src/backends/metal/library_code.metallib

      - name: Check the CPU's kernels
        run: build/temper check --device cpu --quick

      # A hosted runner's virtual GPU may be older than Apple7. The step after this one is then skipped, not passed.
      - name: Look for a Metal device
        id: device
        run: |
          build/temper devices -v
          if build/temper devices --json | grep -q '"metal"'; then
            echo present=true >>"$GITHUB_OUTPUT"
          else
            echo "::warning::This runner has no Apple7 GPU, so the Metal kernels were compiled but not run."
          fi

      - name: Check the Metal kernels
        if: steps.device.outputs.present == 'true' || inputs.runner
        run: build/temper check --device metal
