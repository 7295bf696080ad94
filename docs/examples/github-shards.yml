# Runs a suite in four shards. One job fetches the history for all of them, so that a cache that
# changes in mid-run cannot give the shards two plans.
on: push
jobs:
  plan:
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/cache/restore@v4
        with: {path: history.jsonl, key: "gpugate-${{ github.run_id }}", restore-keys: gpugate-}
      - run: touch history.jsonl
      - uses: actions/upload-artifact@v4
        with: {name: history, path: history.jsonl}
  test:
    needs: plan
    runs-on: [self-hosted, gpu]
    strategy: {fail-fast: false, matrix: {shard: [1, 2, 3, 4]}}
    env: {I: "${{ matrix.shard }}"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: history}
      - run: |
          gpugate run --shard "$I/4" --shard-history history.jsonl -- pytest -n 16 --junitxml="shard-$I.xml"
      - if: always()
        run: gpugate history export "shard-$I.jsonl"
      - if: always()
        uses: actions/upload-artifact@v4
        with: {name: "shard-${{ matrix.shard }}", path: "shard-${{ matrix.shard }}.*"}
  merge:
    needs: test
    if: always()
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/download-artifact@v4
        with: {pattern: shard-*, merge-multiple: true, path: "${{ runner.temp }}/shards"}
      - run: gpugate merge -o history.jsonl "$RUNNER_TEMP"/shards/*.jsonl
      - uses: actions/cache/save@v4
        with: {path: history.jsonl, key: "gpugate-${{ github.run_id }}"}
      - run: gpugate merge -o junit.xml "$RUNNER_TEMP"/shards/*.xml
