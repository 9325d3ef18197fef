version: "2"
run:
  build-tags: [soak]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, durationcheck, errorlint, forbidigo, lll, misspell, nilnesserr, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    # These are the layers of docs/architecture.md.
    depguard:
      rules:
        pure:
          files:
          - '**/internal/decide/*.go'
          - '**/internal/rollout/*.go'
          - '**/internal/inventory/*.go'
          - '**/internal/live/*.go'
          - '**/internal/health/*.go'
          - '**/internal/ownership/*.go'
          - '**/internal/field/*.go'
          - '**/internal/object/*.go'
          - '**/internal/document/*.go'
          - '**/internal/redact/*.go'
          - '**/internal/secrecy/*.go'
          - '**/internal/list/*.go'
          - '!$test'
          # Only what is listed may be imported: no client, Kustomize or Helm. So the same holds for the imports' imports.
          list-mode: strict
          allow:
          - $gostd
          - github.com/trueup-gitops/trueup/drift$
          - github.com/trueup-gitops/trueup/internal/decide$
          - github.com/trueup-gitops/trueup/internal/document$
          - github.com/trueup-gitops/trueup/internal/field$
          - github.com/trueup-gitops/trueup/internal/health$
          - github.com/trueup-gitops/trueup/internal/inventory$
          - github.com/trueup-gitops/trueup/internal/list$
          - github.com/trueup-gitops/trueup/internal/live$
          - github.com/trueup-gitops/trueup/internal/object$
          - github.com/trueup-gitops/trueup/internal/ownership$
          - github.com/trueup-gitops/trueup/internal/redact$
          - github.com/fluxcd/cli-utils/pkg/kstatus/status$
          - github.com/fluxcd/pkg/ssa$
          - github.com/go-json-experiment/json
          - github.com/google/cel-go
          - go.yaml.in/yaml
          - golang.org/x/text
          - k8s.io/api/
          - k8s.io/apimachinery/
          - k8s.io/client-go/kubernetes/scheme$
          - sigs.k8s.io/structured-merge-diff
          - sigs.k8s.io/yaml$
        engine:
          files: ['**/internal/engine/*.go']
          deny:
          - {pkg: github.com/trueup-gitops/trueup/internal/rollout, desc: the engine knows one object at a time}
        owners:
          files: ['**/internal/engine/*.go', '**/internal/pass/*.go', '**/internal/prune/*.go']
          deny:
          - {pkg: github.com/trueup-gitops/trueup/internal/flux, desc: an owner is known only by the interfaces of internal/owner}
          - {pkg: github.com/trueup-gitops/trueup/internal/helm, desc: an owner is known only by the interfaces of internal/owner}
          - {pkg: github.com/trueup-gitops/trueup/internal/gotk, desc: an owner is known only by the interfaces of internal/owner}
          - {pkg: github.com/trueup-gitops/trueup/internal/standalone, desc: an owner is known only by the interfaces of internal/owner}
        scheduler:
          files: ['**/reconcile/*.go']
          deny:
          - {pkg: github.com/trueup-gitops/trueup/internal/rollout, desc: the scheduler says when a pass runs and not what it does}
          - {pkg: github.com/trueup-gitops/trueup/internal/prune, desc: the scheduler says when a pass runs and not what it does}
          - {pkg: github.com/trueup-gitops/trueup/internal/cascade, desc: the scheduler says when a pass runs and not what it does}
        sources:
          files: ['**/sources/*.go']
          deny:
          - {pkg: k8s.io/client-go, desc: a source knows nothing of Kubernetes}
          - {pkg: github.com/trueup-gitops/trueup/internal/cluster, desc: a source knows nothing of Kubernetes}
    forbidigo:
      analyze-types: true
      forbid:
      - {pattern: '^(time\.(Now|Since|Until|Sleep|After)|context\..*|os\..*)$', msg: a decision is given its facts and the time}
      - {pattern: '^cluster\.Client\.Delete$', msg: a delete needs a permit from decide.Delete}
    lll: {line-length: 160, tab-width: 4}
  exclusions:
    rules:
    - {linters: [forbidigo], path: '_test\.go$'}
    - {linters: [forbidigo], text: a decision is given, path-except: '^internal/(decide|rollout)/'}
    - {linters: [forbidigo], text: a delete needs, path: '^internal/(cascade/cascade|inventory/secrets/(secrets|generated))\.go$'}
    # Tests have manifests on one line, and the flags have their help.
    - {linters: [lll], path: '_test\.go$|^e2e/|^config/flags\.go$'}
    # A deferred Close is for what was only read. Where a file is written, its Close is checked.
    - {linters: [errcheck], source: '^\s*defer \S+\.Close\(\)$'}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
