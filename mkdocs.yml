site_name: learnseg
site_description: Learned boundary detection and object segmentation on a CPU
site_dir: build/manual
# So that the built manual opens from disk, without a server.
use_directory_urls: false
exclude_docs: "*.py*"
hooks: [docs/hooks.py]

theme:
  name: readthedocs
  # Pygments colours the code when the manual is built, so pages need no script for it.
  highlightjs: false
  navigation_depth: 3
extra_css: [style.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            # The hooks of saving are shown once, under Saveable.
            filters: ["!^_", "!^(attach|migrate|check_(parameters|fitted_state|functions))$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Tutorials:
      - tutorials/strokes.md
      - tutorials/cells.md
      - tutorials/napari.md
      - tutorials/boundaries.md
      - tutorials/training.md
      - tutorials/objects.md
      - tutorials/finding.md
      - tutorials/occlusions.md
      - tutorials/comparing.md
      - tutorials/paper.md
      - tutorials/own-view.md
      - tutorials/own-booster.md
      - tutorials/own-method.md
  - Methods:
      - methods/index.md
      - Boundaries:
          - methods/bel.md
          - methods/baselines.md
          - methods/backbones.md
          - methods/regions.md
      - methods/classes.md
      - Objects:
          - methods/nicrf.md
          - methods/any-object.md
          - methods/objcut.md
          - methods/pictorial-structures.md
          - methods/objcut-video.md
          - methods/finding.md
          - methods/seeds.md
          - methods/instances.md
      - Occlusions:
          - methods/occlusions.md
          - methods/occlusion-paper.md
          - methods/objects.md
      - Building blocks:
          - methods/features.md
          - methods/boosting.md
          - methods/inference.md
  - Guides:
      - guides/installing.md
      - guides/training.md
      - guides/labels.md
      - guides/ranges.md
      - guides/sizes.md
      - guides/segmenting.md
      - guides/video.md
      - guides/files.md
      - guides/results.md
      - guides/large-images.md
      - guides/outputs.md
      - guides/models.md
      - guides/datasets.md
      - guides/benchmark.md
      - guides/measures.md
      - guides/label-scores.md
      - guides/compare.md
      - guides/reports.md
      - guides/cache.md
      - guides/limits.md
  - Results:
      - results/index.md
      - results/benchmark.md
      - results/bel.md
      - results/few-labels.md
      - results/pb.md
      - results/nicrf.md
      - results/objects.md
      - results/objcut.md
      - results/finding.md
      - results/occlusions.md
      - results/instances.md
      - results/backbones.md
      - results/speed.md
  - Reference:
      - reference/index.md
      - reference/commands.md
      - reference/backbones.md
      - reference/boosting.md
      - reference/compare.md
      - reference/datasets.md
      - reference/edges.md
      - reference/features.md
      - reference/grouping.md
      - reference/inference.md
      - reference/instances.md
      - reference/io.md
      - reference/labels.md
      - reference/metrics.md
      - reference/nicrf.md
      - reference/objcut.md
      - reference/occlusion.md
      - reference/pixels.md
      - reference/segmenters.md
      - reference/finding.md
      - reference/semantic.md
  - architecture.md
