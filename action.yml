name: evalrun
description: Gates a change on its evals, compares it with its base, and comments on the pull request.

inputs:
  config:
    description: The configs, separated by spaces or lines. Quote a path that has a space.
    default: evalrun.yaml
  args:
    description: Further options of `evalrun run`, such as `--max-cost 5`.
    default: ""
  reference:
    description: A committed run file. It is read from the base, whose classifier is then not run.
    default: ""
  since:
    description: What the default branch is compared with. A commit, or a pattern of tags such as `v*`. By default, the latest tag.
    default: ""
  python:
    description: The interpreter that has your own packages, to install evalrun into. By default, a new environment.
    default: ""
  extras:
    description: The extras of evalrun to install, separated by commas.
    default: local
  working-directory:
    description: The folder to run in.
    default: "."
  name:
    description: Tells apart two jobs that have the same `config` and `args`.
    default: ""
  cache:
    description: Whether to keep the model's replies in the repository's cache.
    default: "true"
  comment:
    description: Whether to comment on the pull request.
    default: "true"

outputs:
  exit-code:
    description: The exit code of `evalrun run`.
    value: ${{ steps.gate.outputs.exit-code }}
  reports:
    description: The folder that holds the pages and the Markdown.
    value: ${{ steps.prepare.outputs.reports }}

# Values reach the steps through the environment, and never through a shell line.
# `exec` lets a cancellation reach Python, and `-I` keeps the checkout's modules out of it.
# The cache, the upload and the comment may fail, so that the job's result is the gate's.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.12"
        update-environment: false

    - id: prepare
      name: Read the inputs
      shell: bash
      run: exec "$ACTION_PYTHON" -I "$GITHUB_ACTION_PATH/action" prepare
      env:
        ACTION_PYTHON: ${{ steps.python.outputs.python-path }}
        ACTION_INPUTS: ${{ toJSON(inputs) }}

    - id: install
      name: Install evalrun
      shell: bash
      run: exec "$ACTION_PYTHON" -I "$GITHUB_ACTION_PATH/action" install
      env:
        ACTION_PYTHON: ${{ steps.python.outputs.python-path }}
        ACTION_INPUTS: ${{ toJSON(inputs) }}

    - id: restore
      if: steps.prepare.outputs.cached != ''
      continue-on-error: true
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.prepare.outputs.cached }}
        key: ${{ steps.prepare.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.prepare.outputs.key }}-

    - id: gate
      name: Run evalrun
      shell: bash
      run: exec "$ACTION_PYTHON" -I "$GITHUB_ACTION_PATH/action" gate
      env:
        ACTION_PYTHON: ${{ steps.python.outputs.python-path }}
        ACTION_INPUTS: ${{ toJSON(inputs) }}

    - id: save
      if: always() && steps.prepare.outputs.cached != '' && steps.install.outcome == 'success'
      continue-on-error: true
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.prepare.outputs.cached }}
        key: ${{ steps.prepare.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}

    - id: upload
      if: always() && steps.install.outcome == 'success'
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.prepare.outputs.key }}
        path: ${{ steps.prepare.outputs.reports }}/*.html
        if-no-files-found: ignore
        overwrite: true

    - id: comment
      name: Comment on the pull request
      if: always() && steps.prepare.outcome == 'success'
      continue-on-error: true
      shell: bash
      run: exec "$ACTION_PYTHON" -I "$GITHUB_ACTION_PATH/action" comment
      env:
        ACTION_PYTHON: ${{ steps.python.outputs.python-path }}
        ACTION_INPUTS: ${{ toJSON(inputs) }}
        ACTION_EXIT_CODE: ${{ steps.gate.outputs.exit-code }}
        ACTION_PAGE_URL: ${{ steps.upload.outputs.artifact-url }}
        ACTION_TOKEN: ${{ github.token }}
