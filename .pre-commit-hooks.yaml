- id: maskwire-check
  name: maskwire check
  description: Checks the schemas that maskwire.toml lists. With --offline among its args, it needs no registry.
  entry: maskwire check --score-timeout 0
  language: python
  additional_dependencies: [".[typescript,protobuf,pydantic]"]
  pass_filenames: false
  # pre-commit matches no pattern against a deleted file, and a schema can include a file of any name.
  always_run: true
