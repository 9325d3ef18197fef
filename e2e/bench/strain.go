package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/discovery"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

// usage runs a command, and says what it took.
func usage(command *exec.Cmd) string {
	began := time.Now()
	check(command.Start())
	peak := 0
	done := make(chan error)
	go func() { done <- command.Wait() }()
	for {
		select { // Its rusage would begin at this process's own size.
		case err := <-done:
			check(err)
			cpu := command.ProcessState.UserTime() + command.ProcessState.SystemTime()
			return fmt.Sprintf("%.2f s, %.2f s of CPU, %d MiB", time.Since(began).Seconds(), cpu.Seconds(), peak)
		case <-time.After(10 * time.Millisecond):
			peak = max(peak, mebibytes(command.Process.Pid, "VmHWM"))
		}
	}
}

func (b *bench) onceCommand(flags ...string) *exec.Cmd {
	return b.command(*binary, slices.Concat(b.sourceFlags(), []string{"--once"}, flags)...)
}

func configMaps(count, size int) map[string]string {
	files := map[string]string{}
	for i := range count {
		var value strings.Builder
		for value.Len() < size {
			value.WriteString(rand.Text())
		}
		files[fmt.Sprintf("deploy/c%d.yaml", i)] = fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c%d}\ndata:\n  a: x%s\n", i, &value)
	}
	return files
}

// bulk deploys 200 ConfigMaps of 1 MB.
func (b *bench) bulk() {
	files := configMaps(200, 1_000_000)
	b.publish(files)
	b.start(0)
	for _, work := range []string{firstApply, noChange} {
		fmt.Printf("- %s: %s\n", work, usage(b.onceCommand("--output=json")))
	}
	fmt.Printf("- %s, for the bare client: %s\n", noChange, b.measure(func() { newClient(b.user.Config).parseAndList(files) }))
}

// monorepo deploys a few files from among 50,000.
func (b *bench) monorepo() {
	files := configMaps(10, 10)
	for i := range 50_000 {
		files[fmt.Sprintf("src/%d/%d.txt", i/100, i)] = fmt.Sprint(i)
	}
	b.publish(files)
	b.start(0)
	for _, work := range []string{firstApply, noChange} {
		fmt.Printf("- %s: %s\n", work, usage(b.onceCommand("--path=deploy")))
	}
}

// pushback deploys 200 ConfigMaps under a priority level that has one seat, and rejects the rest.
func (b *bench) pushback() {
	b.publish(configMaps(200, 10))
	for _, concurrency := range []string{"1", "64"} {
		b.start(0)
		admin := newClient(b.plane.Admin)
		const group, head = "/apis/flowcontrol.apiserver.k8s.io/v1/", "apiVersion: flowcontrol.apiserver.k8s.io/v1\nmetadata: {name: tight}\n"
		check(admin.apply(group+"prioritylevelconfigurations/tight", "fieldManager=bench", head+
			"kind: PriorityLevelConfiguration\nspec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}"))
		check(admin.apply(group+"flowschemas/tight", "fieldManager=bench", head+"kind: FlowSchema\nspec: {priorityLevelConfiguration: {name: tight}, matchingPrecedence: 2, "+
			"rules: [{subjects: [{kind: User, user: {name: tenant}}], resourceRules: [{verbs: ['*'], apiGroups: ['*'], resources: ['*'], namespaces: ['*']}]}]}"))
		check(admin.apply("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/tenant", "fieldManager=bench", "apiVersion: rbac.authorization.k8s.io/v1\n"+
			"kind: ClusterRoleBinding\nmetadata: {name: tenant}\nroleRef: {kind: ClusterRole, name: cluster-admin}\nsubjects: [{kind: User, name: tenant}]"))
		time.Sleep(3 * time.Second)
		fmt.Printf("- `--concurrency=%s`: %s\n", concurrency, b.measure(b.trueup("--as=tenant", "--concurrency="+concurrency)))
	}
}

// scan times the command on the cluster as it is, beside a client that only lists the same metadata.
func (b *bench) scan() {
	must(rig.Run(b.command(*binary, "scan", "--exit-code=false"))) // Both find the server's caches warm.
	fmt.Printf("- `trueup scan`: %s\n", usage(b.command(*binary, "scan", "--exit-code=false")))
	began := time.Now()
	var paths []string
	for _, list := range must(discovery.NewDiscoveryClientForConfigOrDie(b.user.Config).ServerPreferredResources()) {
		for _, resource := range list.APIResources {
			if slices.Contains(resource.Verbs, "watch") && resource.Kind != "Event" {
				paths = append(paths, strings.Replace("/apis/"+list.GroupVersion, "/apis/v1", "/api/v1", 1)+"/"+resource.Name)
			}
		}
	}
	bare := newClient(b.user.Config)
	inParallel(paths, bare.listMetadata)
	fmt.Printf("- A bare list of the metadata: %.2f s\n", time.Since(began).Seconds())
}

func (c client) listMetadata(path string) error {
	for next := ""; ; {
		request := must(http.NewRequest(http.MethodGet, c.host+path+"?limit=500&continue="+url.QueryEscape(next), nil))
		request.Header.Set("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
		response, err := c.http.Do(request)
		check(err)
		var page struct{ Metadata struct{ Continue string } }
		err = json.NewDecoder(response.Body).Decode(&page)
		check(response.Body.Close())
		if next = page.Metadata.Continue; next == "" || err != nil {
			return err
		}
	}
}
