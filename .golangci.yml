version: "2"

linters:
  default: standard
  enable:
    - bidichk       # invisible characters in source
    - copyloopvar
    - durationcheck # a duration multiplied by a duration
    - errorlint     # comparisons that miss wrapped errors
    - misspell
    - nolintlint    # every exception names its linter and its reason
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      # Calls whose failure leaves the caller nothing to do. Where it matters,
      # as in closing a file that was written, the code checks all the same.
      exclude-functions:
        - (*os.Process).Kill
        - (*os.Process).Signal
        - golang.org/x/sys/unix.Kill
        - syscall.Kill
    errorlint:
      # Whether to wrap a cause is a decision about the API.
      errorf: false
    misspell:
      ignore-rules:
        - thrid # a field of PMI-2
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove, Print and the like

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
