site_name: forgec
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  /reference.py
  __pycache__/
hooks: [docs/reference.py]
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, toc.integrate, content.code.copy]
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true, dedent_subsections: true}
  - toc: {permalink: true, toc_depth: 3}
nav:
  - Overview: index.md
  - Tutorials:
      - tutorials/first-kernel.md
      - tutorials/gpu.md
      - tutorials/mandelbrot.md
      - tutorials/scan.md
      - tutorials/arrays.md
      - tutorials/fitting.md
      - tutorials/race.md
      - tutorials/profiling.md
      - tutorials/sgemm.md
      - tutorials/attention.md
  - examples.md
  - Reference:
      - language.md
      - launching.md
      - intrinsics.md
      - cooperation.md
      - tiles.md
      - library.md
      - pipelines.md
      - fusion.md
      - numpy.md
      - gradients.md
      - interop.md
      - clusters.md
      - autotuning.md
      - debugging.md
      - migrating.md
      - backends.md
      - platforms.md
      - performance.md
      - api.md
  - Internals:
      - architecture.md
      - writing-a-backend.md
