- id: tickgate
  name: tickgate contracts
  description: Validate and test the contracts whose file, schema, reference table, baseline or cases changed.
  language: python
  entry: python -m tickgate.cli.hook
  files: \.(ya?ml|json|avsc|csv|parquet)$
  require_serial: true
