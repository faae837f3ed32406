- id: maskwire-check
  name: maskwire check
  description: Checks the schemas that maskwire.toml lists. With --offline among its args, it needs no registry.
  entry: maskwire check --score-timeout 0
  language: python
  pass_filenames: false
  files: (?i)(^|/)maskwire\.(toml|lock)$|\.(jsonc?|jsonl|ya?ml|[cm]?tsx?|proto|py|csv|tsv|xlsx)$
