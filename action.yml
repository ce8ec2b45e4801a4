name: envspec
description: Check, build, verify and audit GPU images for PyTorch, TensorFlow and JAX

inputs:
  command:
    description: >-
      What follows `envspec`, such as `audit ml/train:1.0 --spec envspec.yaml`. Quotes group words, and no
      shell sees it. Leave it out to only put envspec on PATH.
    required: false
    default: ""
  against:
    description: For `verify --image`, the image to measure in turns with it, such as the last release.
    required: false
    default: ""
  name:
    description: What to call the report files. By default, the command's first word.
    required: false
    default: ""
  working-directory:
    description: Where to run the command.
    required: false
    default: .

outputs:
  verdict:
    description: pass, fail, undecided or invalid. Empty if envspec did not reach one.
    value: ${{ steps.run.outputs.verdict }}
  reports:
    description: The folder that holds NAME.json, NAME.xml, NAME.sarif and NAME.html.
    value: ${{ steps.run.outputs.reports }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.10 - 3.13"
        update-environment: false
    - name: Install envspec, once a job
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        home="$RUNNER_TEMP/envspec"
        if [ ! -e "$home/bin/envspec" ]; then
          # Only envspec goes on PATH, so that the job keeps its own python.
          mkdir -p "$home/bin"
          # Outside the tool cache of GitHub's own runners, this Python finds libpython only through this variable.
          printf -v environment 'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}"%q' "${PYTHON%/bin/*}/lib"
          echo "$environment" > "$home/environment"
          source "$home/environment"
          "$PYTHON" -m venv "$home/venv"
          "$home/venv/bin/python" -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
          printf '#!/usr/bin/env bash\n%s\nexec %q "$@"\n' "$environment" "$home/venv/bin/envspec" > "$home/bin/envspec"
          chmod +x "$home/bin/envspec"
          echo "$home/bin" >> "$GITHUB_PATH"
        fi
    - id: run
      if: inputs.command != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_NAME: ${{ inputs.name }}
      run: |
        source "$RUNNER_TEMP/envspec/environment"
        exec "$RUNNER_TEMP/envspec/venv/bin/python" -I "$GITHUB_ACTION_PATH/tools/action.py"
