# For .github/workflows/. It builds the model and tests it on the farm's runners. On main, a build
# that passes goes to prod.
#
# The repository needs the variables CROFT_FARM and CROFT_IMAGE (Debian 12 with croft, git and jq),
# and the secret CROFT_TOKEN, from `croft token create --scope=submit --name=ci`.
name: Models

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# One release at a time, so that each is compared with the one before it.
concurrency: models-${{ github.ref }}

jobs:
  release:
    runs-on: ubuntu-latest
    container: ${{ vars.CROFT_IMAGE }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    env:
      CROFT_FARM: ${{ vars.CROFT_FARM }}
      CROFT_TOKEN: ${{ secrets.CROFT_TOKEN }}
    steps:
      - uses: actions/checkout@v4

      - name: Submit
        run: |
          build=$(croft submit model.mlir --weights=weights.safetensors --name=digits --json | jq .build)
          echo "BUILD=digits@$build" >> "$GITHUB_ENV"

      - name: Test
        if: github.event_name == 'pull_request'
        run: croft test "$BUILD" --input=@input.npy --expected_output=@expected.npy

      - name: Test and promote
        if: github.event_name == 'push'
        run: |
          croft test "$BUILD" --input=@input.npy --expected_output=@expected.npy \
            --baseline=digits:prod --max-slowdown=10% --promote=prod
