site_name: rewardsmith
site_description: Audit, fix and shape reinforcement-learning rewards.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true}}]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
nav:
  - index.md
  - tutorial.md
  - gallery.md
  - Check a reward:
      - guides/preview.md
      - guides/auditing.md
      - guides/terms.md
      - guides/fixing.md
      - guides/comparing.md
      - guides/runs.md
      - guides/batched.md
      - guides/language-model-rewards.md
      - guides/step-rewards.md
  - Help a learner:
      - guides/shaping.md
      - guides/curiosity.md
      - guides/curricula.md
      - guides/free-play.md
  - Finite problems:
      - guides/solve.md
      - guides/compose.md
      - guides/learners.md
      - guides/skills.md
      - guides/intrinsic-skills.md
      - guides/reward-search.md
  - Reference:
      - api.md
      - findings.md
      - limits.md
      - figures.md
      - architecture.md
