site_name: headrace
site_description: Raw scientific and sensor files to training batches.
site_dir: build/site
# The pages then also open from a folder, with no server.
use_directory_urls: false

theme:
  name: material
  font: false # Fonts would be fetched from a third party.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

extra_css: [style.css]

markdown_extensions:
  - admonition
  - tables
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - sample-data.md
      - file-formats.md
      - speed.md
      - alternatives.md
      - glossary.md
  - Domains:
      - weather.md
      - simulation.md
      - forecasts.md
      - motion.md
      - polylines.md
      - events.md
      - images.md
      - mri.md
  - Guide:
      - loader.md
      - processes.md
      - frameworks.md
      - commands.md
      - prepare.md
      - remote.md
      - own-source.md
      - bottleneck.md
  - Moving from:
      - FourCastNet: moving/fourcastnet.md
      - anemoi: moving/anemoi.md
      - SmartFlow: moving/smartflow.md
      - The Well: moving/the-well.md
      - MotionCNN: moving/motioncnn.md
      - tonic: moving/tonic.md
      - torchvision: moving/torchvision.md
      - MONAI and nnU-Net: moving/monai.md
      - Cerebras: moving/cerebras.md
  - Reference:
      - reference/loader.md
      - reference/sources.md
      - reference/preparing.md
      - reference/extending.md
      - reference/adapters.md
      - reference/weather.md
      - reference/simulation.md
      - reference/motion.md
      - reference/events.md
      - reference/images.md
      - reference/mri.md
  - About:
      - guarantees.md
      - limits.md
      - interface.md
      - formats.md
      - reliability.md
      - architecture.md
      - development.md
