name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        node: [20, 22, 24]
    env:
      CHROMIUM_PATH: /usr/bin/google-chrome
    steps:
      - uses: actions/checkout@v4
        with:
          # The tests of upgrading run earlier releases, which they take from the history.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
          cache: npm
      - run: npm ci
      - run: npm run format:check
      - run: npm run lint
      - run: npm run typecheck
      - run: npm test
      - run: npm run test:release

  simulation:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
          cache: npm
      - run: npm ci
      - run: npm run simulate -- 10000 --from 0

  bicep:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
          cache: npm
      - run: npm ci
      # The runner comes with Bicep. Asking for its version keeps the next step from skipping.
      - run: bicep --version
      - run: .ci/bicep

  smoke:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
          cache: npm
      - run: npm ci
      - run: npm install --global azure-functions-core-tools@4
      - name: Start Azurite and the real Functions host
        env:
          FUNCTIONS_CORE_TOOLS_TELEMETRY_OPTOUT: "1"
        run: |
          npm run azurite > azurite.log 2>&1 &
          timeout 120 sh -c 'until grep -q "Azurite is on" azurite.log; do sleep 1; done'
          func start > func.log 2>&1 &
          timeout 300 sh -c 'until curl -fs http://127.0.0.1:7071/api/health; do sleep 2; done'
      - run: npm run smoke
      - if: failure()
        run: cat azurite.log func.log
