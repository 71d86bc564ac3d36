site_name: Lazuli
site_description: PyTorch on XLA, without the traps
site_dir: build/manual
use_directory_urls: false # So that the pages open from the disk.
strict: true
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from elsewhere.

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [tools/documented_names.py]
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true

nav:
  - Getting started: index.md
  - Moving from CUDA: from-cuda.md
  - Code for any device: any-device.md
  - Moving from PyTorch/XLA: from-pytorch-xla.md
  - Frameworks: frameworks.md
  - Steps and barriers: steps.md
  - Loops and branches: loops.md
  - Ops: ops.md
  - 16, 8 and 4 bits: precision.md
  - Sparse tensors: sparse.md
  - Flexible and jagged attention: attention.md
  - Beyond one CPU device:
      - Accelerators: accelerators.md
      - Compiling for a GPU without one: dry-runs.md
      - Several devices: devices.md
      - Replicas: replicas.md
      - FSDP and ZeRO: fsdp.md
      - DTensor and fully_shard: dtensor.md
      - Sharding: sharding.md
      - Sharded training: sharded-training.md
      - Export to StableHLO: export.md
  - Speed: speed.md
  - Troubleshooting: troubleshooting.md
  - Debugging and profiling: debugging.md
  - Reference:
      - What is offered: api.md
      - Functions and classes: reference.md
      - The lazuli command: command.md
      - Environment variables: environment.md
      - What importing changes: patches.md
      - Lowered ops: lowered-ops.md
  - For contributors:
      - Development: development.md
      - Architecture: architecture.md
      - The path of one op: one-op.md
      - Glossary: glossary.md
      - Finding faults: fuzzing.md
