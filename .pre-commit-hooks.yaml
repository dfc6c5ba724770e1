- id: bth-check
  name: bth check
  description: Find what is wrong with behavior-tree specs.
  entry: bth check
  language: python
  files: \.bt$
- id: bth-fmt
  name: bth fmt
  description: Rewrite behavior-tree specs in the canonical layout.
  entry: bth fmt
  language: python
  files: \.bt$
