# Carries the history from run to run. A cache entry is never rewritten, so each run saves under a
# new key and restores the latest.
on: push
jobs:
  test:
    runs-on: self-hosted
    env:
      GPUGATE_PROJECT: ${{ github.repository }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache/restore@v4
        with:
          path: history.jsonl
          key: gpugate-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: gpugate-
      - run: if test -e history.jsonl; then gpugate history import history.jsonl; fi
      - run: gpugate run -- pytest -n 16
      - run: gpugate history export history.jsonl
        if: always()
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: history.jsonl
          key: gpugate-${{ github.run_id }}-${{ github.run_attempt }}
