version: "2"
run:
  build-tags: [soak]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, durationcheck, errorlint, misspell, nilnesserr, nolintlint, unconvert, usestdlibvars, wastedassign]
  exclusions:
    rules:
    # A deferred Close is for what was only read. Where a file is written, its Close is checked.
    - {linters: [errcheck], source: '^\s*defer \S+\.Close\(\)$'}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
