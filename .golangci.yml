version: "2"

run:
  tests: true
  relative-path-mode: gomod
  allow-parallel-runners: true

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/kernelc/kernelc]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - testifylint
    - unconvert
    - usestdlibvars
    - wastedassign

  exclusions:
    generated: strict
    presets: [std-error-handling]
    rules:
      - path: ^(cmd|examples|bench|scripts)/|_test\.go$|/testdata/
        linters: [forbidigo]
      - path: _test\.go$
        linters: [bodyclose]

  settings:
    errcheck:
      check-type-assertions: false
    forbidigo:
      forbid:
        - pattern: ^(fmt\.Print(f|ln)?|print(ln)?|log\.(Print|Fatal|Panic).*|os\.Exit)$
          msg: a library never prints or exits; return an error or use the injected logger
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unexported-return
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming
    testifylint:
      # Kernels are checked for exact results, and a failed assert need not end a test.
      disable: [float-compare, require-error]

    # The import table of docs/architecture.md. Tests may import what they like.
    depguard:
      rules:
        cache:
          list-mode: lax
          files: ["${base-path}/cache/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/]
          deny: &other-packages
            - pkg: github.com/kernelc/kernelc/
              desc: not in the import table
        cache-remote:
          list-mode: lax
          files: ["${base-path}/cache/{remote,s3,redis}/*.go", "${base-path}/internal/service/**", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/internal/service/, github.com/kernelc/kernelc/cache$]
          deny: *other-packages
        cache-badger:
          list-mode: lax
          files: ["${base-path}/cache/{badger,storetest}/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/internal/service/disk$, github.com/kernelc/kernelc/cache$]
          deny: *other-packages
        nvcc:
          list-mode: lax
          files: ["${base-path}/nvcc/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/internal/nvidia/, github.com/kernelc/kernelc/cuda$]
          deny: *other-packages
        nvrtc:
          list-mode: lax
          files: ["${base-path}/nvrtc/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/internal/nvidia/, github.com/kernelc/kernelc/cuda$]
          deny: *other-packages
        compiler:
          list-mode: lax
          files: ["${base-path}/compiler/*.go", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/core/
            - github.com/kernelc/kernelc/internal/collective$
            - github.com/kernelc/kernelc/internal/source/inputs$
            - github.com/kernelc/kernelc/internal/nvidia/libcuda$
            - github.com/kernelc/kernelc/internal/tuning/record$
            - github.com/kernelc/kernelc/cache$
          deny: *other-packages
        mpi:
          list-mode: lax
          files: ["${base-path}/mpi/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/]
          deny: *other-packages
        launch:
          list-mode: lax
          files: ["${base-path}/launch/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/internal/nvidia/]
          deny: *other-packages
        gpuarray:
          list-mode: lax
          files: ["${base-path}/gpuarray/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/internal/nvidia/, github.com/kernelc/kernelc/compiler$, github.com/kernelc/kernelc/launch$, github.com/kernelc/kernelc/nvrtc$]
          deny: *other-packages
        gpumpi:
          list-mode: lax
          files: ["${base-path}/gpumpi/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/internal/nvidia/, github.com/kernelc/kernelc/mpi$, github.com/kernelc/kernelc/launch$]
          deny: *other-packages
        gpujob:
          list-mode: lax
          files: ["${base-path}/gpujob/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/cache$, github.com/kernelc/kernelc/compiler$, github.com/kernelc/kernelc/config$, github.com/kernelc/kernelc/gpuarray$, github.com/kernelc/kernelc/gpumpi$, github.com/kernelc/kernelc/launch$, github.com/kernelc/kernelc/mpi$]
          deny: *other-packages
        tune:
          list-mode: lax
          files: ["${base-path}/tune/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/internal/tuning/, github.com/kernelc/kernelc/compiler$, github.com/kernelc/kernelc/launch$]
          deny: *other-packages
        config:
          list-mode: lax
          files: ["${base-path}/config/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/internal/app/, github.com/kernelc/kernelc/compiler$, github.com/kernelc/kernelc/cache/remote$]
          deny: *other-packages
        # The rooms.
        base:
          list-mode: lax
          files: ["${base-path}/internal/base/**", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/]
          deny: *other-packages
        nvidia:
          list-mode: lax
          files: ["${base-path}/internal/nvidia/**", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/nvidia/
          deny: *other-packages
        source:
          list-mode: lax
          files: ["${base-path}/internal/source/**", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/source/
            - github.com/kernelc/kernelc/internal/nvidia/
            - github.com/kernelc/kernelc/cache$
          deny: *other-packages
        collective:
          list-mode: lax
          files: ["${base-path}/internal/collective/**", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/cache$]
          deny: *other-packages
        plan:
          list-mode: lax
          files: ["${base-path}/internal/core/plan/**", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/source/
            - github.com/kernelc/kernelc/internal/nvidia/
          deny: *other-packages
        entry:
          list-mode: lax
          files: ["${base-path}/internal/core/entry/**", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/source/
            - github.com/kernelc/kernelc/internal/nvidia/
            - github.com/kernelc/kernelc/cache$
          deny: *other-packages
        store:
          list-mode: lax
          files: ["${base-path}/internal/core/store/**", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/core/entry$
            - github.com/kernelc/kernelc/internal/nvidia/
            - github.com/kernelc/kernelc/cache$
          deny: *other-packages
        toolchain:
          list-mode: lax
          files: ["${base-path}/internal/core/toolchain/*.go", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/core/plan$
            - github.com/kernelc/kernelc/internal/core/entry$
            - github.com/kernelc/kernelc/internal/source/
            - github.com/kernelc/kernelc/cache$
          deny: *other-packages
        drivers:
          list-mode: lax
          files: ["${base-path}/internal/core/toolchain/*/*.go", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/core/plan$
            - github.com/kernelc/kernelc/internal/core/toolchain
            - github.com/kernelc/kernelc/internal/source/
            - github.com/kernelc/kernelc/cache$
            - github.com/kernelc/kernelc/internal/nvidia/pch$
            - github.com/kernelc/kernelc/internal/nvidia/nvrtccall$
            - github.com/kernelc/kernelc/nvcc$
            - github.com/kernelc/kernelc/nvrtc$
          deny: *other-packages
        build:
          list-mode: lax
          files: ["${base-path}/internal/core/build/**", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/core/plan$
            - github.com/kernelc/kernelc/internal/core/entry$
            - github.com/kernelc/kernelc/internal/core/toolchain$
            - github.com/kernelc/kernelc/internal/source/
            - github.com/kernelc/kernelc/internal/nvidia/
            - github.com/kernelc/kernelc/cache$
          deny: *other-packages
        explain-and-memo:
          list-mode: lax
          files: ["${base-path}/internal/core/{explain,memo}/**", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/core/plan$
            - github.com/kernelc/kernelc/internal/core/entry$
            - github.com/kernelc/kernelc/internal/core/store$
            - github.com/kernelc/kernelc/internal/core/build$
            - github.com/kernelc/kernelc/internal/source/
            - github.com/kernelc/kernelc/cache$
          deny: *other-packages
        tuned:
          list-mode: lax
          files: ["${base-path}/internal/core/tuned/**", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/internal/core/plan$
            - github.com/kernelc/kernelc/internal/core/entry$
            - github.com/kernelc/kernelc/internal/core/store$
            - github.com/kernelc/kernelc/internal/core/build$
            - github.com/kernelc/kernelc/internal/tuning/record$
            - github.com/kernelc/kernelc/cache$
          deny: *other-packages
        ranks:
          list-mode: lax
          files: ["${base-path}/internal/core/ranks/**", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/core/plan$
            - github.com/kernelc/kernelc/internal/core/entry$
            - github.com/kernelc/kernelc/internal/core/store$
            - github.com/kernelc/kernelc/internal/core/toolchain$
            - github.com/kernelc/kernelc/internal/core/build$
            - github.com/kernelc/kernelc/internal/core/explain$
            - github.com/kernelc/kernelc/internal/collective$
            - github.com/kernelc/kernelc/internal/source/
            - github.com/kernelc/kernelc/internal/nvidia/
          deny: *other-packages
        tuning:
          list-mode: lax
          files: ["${base-path}/internal/tuning/**", "!$test"]
          allow:
            - github.com/kernelc/kernelc/internal/base/
            - github.com/kernelc/kernelc/cuda$
            - github.com/kernelc/kernelc/internal/tuning/
            - github.com/kernelc/kernelc/internal/nvidia/
            - github.com/kernelc/kernelc/cache$
            - github.com/kernelc/kernelc/compiler$
            - github.com/kernelc/kernelc/launch$
          deny: *other-packages
        tuning-record:
          list-mode: lax
          files: ["${base-path}/internal/tuning/record/*.go", "!$test"]
          allow: [github.com/kernelc/kernelc/internal/base/, github.com/kernelc/kernelc/cache$]
          deny: *other-packages
        app:
          list-mode: lax
          files: ["${base-path}/internal/app/**", "!$test"]
          deny:
            - {pkg: github.com/kernelc/kernelc/internal/core, desc: use the public packages}
            - {pkg: github.com/kernelc/kernelc/internal/collective, desc: use the public packages}
            - {pkg: github.com/kernelc/kernelc/internal/source, desc: use the public packages}
        testkit:
          list-mode: lax
          files: [$all, "!$test", "!${base-path}/internal/testkit/**", "!${base-path}/bench/**"]
          deny:
            - pkg: github.com/kernelc/kernelc/internal/testkit
              desc: it is for tests and benchmarks only

        viper:
          list-mode: lax
          files: [$all, "!${base-path}/config/*.go"]
          deny:
            - pkg: github.com/spf13/viper
              desc: package config is the only reader of settings
        server-only:
          list-mode: lax
          files: [$all, "!$test", "!${base-path}/internal/service/disk/*.go", "!${base-path}/cmd/kernelcd/*.go", "!${base-path}/bench/**"]
          deny:
            - pkg: github.com/dgraph-io/badger
              desc: every rank starts kernelc, so only kernelcd links Badger
            - pkg: github.com/prometheus
              desc: every rank starts kernelc, so only kernelcd links Prometheus
        store-clients:
          list-mode: lax
          files: [$all, "!$test", "!${base-path}/cache/{s3,redis}/*.go", "!${base-path}/cmd/kernelcd/*.go", "!${base-path}/internal/testkit/stores/*.go"]
          deny:
            - {pkg: github.com/aws/, desc: &kernelcd-only "every rank starts kernelc, so only kernelcd links the clients of S3 and Redis"}
            - {pkg: github.com/gomodule/redigo, desc: *kernelcd-only}
            - {pkg: github.com/kernelc/kernelc/cache/s3, desc: *kernelcd-only}
            - {pkg: github.com/kernelc/kernelc/cache/redis, desc: *kernelcd-only}
        nvml:
          list-mode: lax
          files: [$all, "!$test", "!${base-path}/internal/nvidia/nvml/*.go"]
          deny:
            - pkg: github.com/NVIDIA/go-nvml
              desc: it needs cgo, so it stays in internal/nvidia/nvml
