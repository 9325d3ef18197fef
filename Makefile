VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
IMAGE ?= trueup:$(VERSION)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
LDFLAGS = -s -w -X main.version=$(VERSION)
export CGO_ENABLED = 0

.PHONY: build install demo test race race-overlap fuzz soak bench lint image dist

build:
	go build -ldflags '$(LDFLAGS)' -o bin/trueup .

install:
	go install -ldflags '$(LDFLAGS)' .

demo:
	go run ./e2e/demo

# The end-to-end tests spend most of their time waiting, so more run at once than there are cores.
# go test would vet every dependency again for each kind of build, and .ci/run has a step for that.
test:
	go test -vet=off -count=1 -parallel=6 -timeout=25m ./...

# The packages rollout and generated start no goroutine, and their property tests take minutes under the detector.
race race-overlap: export CGO_ENABLED = 1
race:
	go test -race -vet=off -count=1 $$(go list ./... | grep -Ev '/(e2e|rollout$$|generated$$)')
	go test -race -vet=off -count=1 -parallel=3 -timeout=60m -run='$(RACE_TESTS)' ./e2e -args -race-binary

# These are the end-to-end tests in which runs, passes and corrections overlap.
race-overlap:
	$(MAKE) race RACE_TESTS='Model|AnotherRun|HurtAnother|SeveralRuns|RunWithOther|NeverUndoes|NewerOne|Hung|Concurrency|LeaderElection|Panic|PageServes'

fuzz:
	go test -run='^$$' -fuzz=FuzzDocuments -fuzztime=30s ./internal/render
	go test -run='^$$' -fuzz=FuzzPattern -fuzztime=30s ./internal/field
	go test -run='^$$' -fuzz=FuzzSets -fuzztime=30s ./internal/setsfile

soak:
	go test -count=1 -timeout=20m -tags=soak -run=TestSoak -v ./e2e $(if $(SOAK),-args $(SOAK))

bench:
	go run ./e2e/bench $(BENCH)

# The linter caches findings with their paths. Those from another checkout would match none of the exclusions.
lint:
	GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache golangci-lint run

image:
	docker build --build-arg VERSION=$(VERSION) --tag $(IMAGE) .

dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=trueup_$(VERSION)_$${os}_$$arch; \
		GOOS=$$os GOARCH=$$arch go build -trimpath -ldflags '$(LDFLAGS)' -o dist/$$name/ .; \
		cp -R README.md docs dist/$$name/; \
		if [ $$os = windows ]; then (cd dist && zip -qr $$name.zip $$name); else tar -C dist -czf dist/$$name.tar.gz $$name; fi; \
		rm -r dist/$$name; \
	done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) trueup_* > checksums.txt
