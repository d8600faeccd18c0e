# GitHub Actions for a producer that keeps its contracts in registry/.
# Copy this to .github/workflows/ and replace each PLACEHOLDER.
name: contracts

on: pull_request

permissions:
  contents: read

env:
  TICKGATE_SOURCE: git+https://PLACEHOLDER/tickgate.git@PLACEHOLDER_COMMIT  # where you get tickgate from
  DATASET: PLACEHOLDER_DATASET
  SAMPLE: PLACEHOLDER_SAMPLE.parquet  # ticks as this branch's code writes them

jobs:
  contracts:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2  # a pull request is checked out as a merge, whose first parent is the base branch
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install tickgate
        run: pip install "$TICKGATE_SOURCE"

      - name: Contracts load, and each rule can pass and fail
        run: |
          tickgate contract validate
          tickgate contract test

      # Add --allow-breaking in the pull request that is meant to break, once the readers are ready.
      - name: No change breaks the base branch's contracts
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" HEAD^1
          if [ -d "$RUNNER_TEMP/base/registry" ]; then
            tickgate contract diff "$RUNNER_TEMP/base/registry" ./registry
          else
            echo "The base branch has no contracts yet."
          fi

      # Write $SAMPLE here with the producer's own code, unless it is committed.

      - name: The sample keeps its contract
        run: tickgate check "$DATASET" "$SAMPLE"
