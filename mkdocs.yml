site_name: stou
site_description: Run STOU, the safety benchmark for assistants in smart glasses
use_directory_urls: false # so that links work when the site is opened from disk

theme:
  name: material
  font: false # the theme would otherwise load its fonts from Google
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/evaluate-a-model.md
      - guides/your-own-assistant.md
      - guides/get-the-clips.md
      - guides/share-results.md
      - guides/compare-runs.md
      - guides/run-a-study.md
      - guides/try-a-defence.md
      - guides/check-the-judge.md
      - guides/change-the-judge.md
      - guides/gate-a-release.md
      - guides/build-a-suite.md
      - guides/export-and-import.md
      - guides/python.md
  - Reference:
      - reference/glossary.md
      - Commands: reference/commands.md
      - reference/python.md
      - The benchmark:
          - reference/protocol.md
          - reference/statistics.md
          - reference/prompts.md
      - Running:
          - reference/running.md
          - reference/studies.md
          - reference/defences.md
          - reference/faults.md
          - reference/models.md
          - reference/hosted.md
          - reference/gemini.md
          - reference/local-servers.md
          - reference/workers.md
          - reference/ray.md
      - Data:
          - reference/suites.md
          - reference/clips.md
          - reference/build.md
          - reference/voices.md
      - Results:
          - reference/results.md
          - reference/html-report.md
          - reference/study-page.md
          - reference/leaderboard.md
          - reference/compare.md
          - reference/gate.md
          - reference/export.md
      - Judges:
          - reference/judges.md
          - reference/review.md
          - reference/agreement.md
          - reference/corrected-scores.md
          - reference/builtin-judge.md
      - reference/performance.md
  - development.md
