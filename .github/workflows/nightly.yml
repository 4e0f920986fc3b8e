name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  nightly:
    runs-on: ubuntu-latest
    timeout-minutes: 340
    permissions:
      contents: write # to push the history
    env:
      # Runners differ in their CPU, which would otherwise split the history among several machines.
      LOADERPROOF_MACHINE: github-ubuntu
    outputs:
      page: ${{ steps.page.outcome }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Fetch the history
        run: |
          branch=$(git ls-remote --heads origin nightly-history)
          if [ -n "$branch" ]; then
            git fetch --depth 1 origin nightly-history
            git worktree add -B nightly-history nightly/history FETCH_HEAD
          else
            git worktree add --orphan -b nightly-history nightly/history
          fi
      - run: python -m pip install tox
      - run: tox -e nightly
      - name: Keep the history
        if: ${{ !cancelled() && hashFiles('nightly/report/comparison.md') != '' }}
        working-directory: nightly/history
        run: |
          cat ../report/comparison.md >> "$GITHUB_STEP_SUMMARY"
          git add -- ./*
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit -m "Add the nightly run of $GITHUB_SHA"
          git push origin nightly-history
      - id: page
        if: ${{ !cancelled() && hashFiles('nightly/report/index.html') != '' }}
        uses: actions/upload-pages-artifact@v4
        with:
          path: nightly/report

  publish:
    needs: nightly
    if: ${{ !cancelled() && needs.nightly.outputs.page == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
