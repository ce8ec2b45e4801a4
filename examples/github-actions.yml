# Copy this to .github/workflows/image.yml, and replace YOUR-ORG with the owner of your copy of envspec.
# It expects envspec.yaml, envspec.lock and image/ in the repository: see docs/ci.md.
name: image

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  IMAGE: ghcr.io/your-org/train:${{ github.sha }}
  RELEASED: ghcr.io/your-org/train:released # the last good image, which new ones are measured against

jobs:
  build:
    runs-on: ubuntu-latest # no GPU
    permissions:
      contents: read
      packages: write
      security-events: write
      actions: read # for the SARIF upload, in a private repository
    steps:
      - uses: actions/checkout@v7
      - name: Check the spec
        uses: YOUR-ORG/envspec@main
        with:
          command: check envspec.yaml
      - name: Check the lock and the generated files
        uses: YOUR-ORG/envspec@main
        with:
          command: generate envspec.yaml -o image --check
      - name: Build
        uses: YOUR-ORG/envspec@main
        with:
          command: build envspec.yaml -t ${{ env.IMAGE }}
      - name: Audit
        id: audit
        uses: YOUR-ORG/envspec@main
        with:
          command: audit ${{ env.IMAGE }} --spec envspec.yaml
      - name: Push, for the job with a GPU
        if: ${{ !github.event.pull_request.head.repo.fork }}
        env:
          TOKEN: ${{ github.token }}
        run: |
          echo "$TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          docker push "$IMAGE"
      - name: Send the findings to code scanning # remove this step where that is not enabled
        if: ${{ !cancelled() && steps.audit.outputs.reports }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.audit.outputs.reports }}/audit.sarif
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: build-reports
          path: ${{ runner.temp }}/envspec-reports

  verify:
    needs: build
    # A fork's code must not run on your own machine.
    if: ${{ !github.event.pull_request.head.repo.fork }}
    runs-on: [self-hosted, linux, gpu] # with Docker and the NVIDIA Container Toolkit
    permissions:
      contents: read
      packages: read
    steps:
      - uses: actions/checkout@v7
      - name: Pull
        env:
          TOKEN: ${{ github.token }}
        run: |
          echo "$TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          docker pull "$IMAGE"
          docker pull "$RELEASED"
      - name: Verify, in turns with the released image
        uses: YOUR-ORG/envspec@main
        with:
          command: verify envspec.yaml --image ${{ env.IMAGE }}
          against: ${{ env.RELEASED }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: verify-reports
          path: ${{ runner.temp }}/envspec-reports
