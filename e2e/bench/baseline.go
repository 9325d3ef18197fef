package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

func (b *bench) roundTrips() {
	const edits = 40
	b.publish(load())
	medians := func(roundTrip time.Duration) []time.Duration {
		b.start(roundTrip)
		r := b.launch(b.sourceFlags()...)
		r.watchCorrections()
		values, added := r.editOneByOne(edits)
		return []time.Duration{percentile(values, 50), percentile(added, 50)}
	}
	near := medians(0)
	for _, roundTrip := range []time.Duration{40 * time.Millisecond, 200 * time.Millisecond} {
		far := medians(roundTrip)
		for i, name := range []string{"A changed value", "An added field"} {
			trips := float64(far[i]-near[i]) / float64(roundTrip)
			fmt.Printf("- %s: p50 %s, and %s at %s a round trip, so %.1f round trips\n", name, near[i], far[i], roundTrip, trips)
		}
	}
}

// besideBareClient repeats the daemon's edits for a client that does the least that would undo them.
func (r *running) besideBareClient() {
	r.awaitQuiet() // The Events come after the corrections.
	r.process.Kill()
	bare := newClient(r.user.Config)
	labels := fmt.Sprintf(`"labels":{%q:"bench",%q:"default"},`, object.SetNameLabel, object.SetNamespaceLabel)
	documents := map[string]string{}
	_, others := parse(load())
	for _, d := range others {
		documents[d.path] = strings.Replace(d.json, `"metadata":{`, `"metadata":{`+labels, 1)
	}
	burst := r.burst()
	cost := r.cost(func() {
		inParallel(burst, r.send)
		inParallel(burst, func(n int) error {
			path, _ := r.edit(n)
			return bare.takeBack(path, documents[path], addsField(n))
		})
	})
	fmt.Printf("- The same edits, and a bare client that makes the same dry runs, takeovers and applies: %s\n", cost)

	r.timeBareTakeovers(bare, documents)

	go bare.reapply("v1", "ConfigMap", documents)
	go bare.reapply("apps/v1", "Deployment", documents)
	time.Sleep(3 * time.Second)
	for len(r.corrected) > 0 {
		<-r.corrected
	}
	var latencies []time.Duration
	for n := 0; n < singleEdits; n += 4 { // An apply alone removes no added field.
		latencies = append(latencies, r.timeEdit(n), r.timeEdit(n+1))
	}
	fmt.Printf("- A bare client that watches and applies, for a changed value: p50 %s\n", percentile(latencies, 50))
}

// timeBareTakeovers times the single edits for a client that knows of each at once, and so needs no watch.
func (r *running) timeBareTakeovers(bare client, documents map[string]string) {
	var latencies []time.Duration
	for n := range singleEdits {
		time.Sleep(20 * time.Millisecond)
		path, _ := r.edit(n)
		began := time.Now()
		check(r.send(n))
		check(bare.takeBack(path, documents[path], addsField(n)))
		latencies = append(latencies, time.Since(began).Round(100*time.Microsecond))
	}
	fmt.Printf("- That client, for the single edits: p50 %s, p99 %s\n", percentile(latencies, 50), percentile(latencies, 99))
}

// takeBack sends what trueup sends to undo an edit, but for its look at the inventory and its Events.
func (c client) takeBack(path, document string, takesOver bool) error {
	if err := c.apply(path, "fieldManager=trueup&dryRun=All", document); err != nil {
		return err
	}
	if takesOver {
		// The edit's entry is the last, as the server sorts updates after applies.
		const takeover = `[{"op":"add","path":"/metadata/managedFields/0/fieldsV1/f:metadata/f:labels/f:debug","value":{}},` +
			`{"op":"remove","path":"/metadata/managedFields/1"}]`
		for _, step := range [][2]string{{"&dryRun=All", `[{"op":"remove","path":"/metadata/labels/debug"}]`}, {"", takeover}} {
			if _, err := c.send(http.MethodPatch, path+"?fieldManager=trueup"+step[0], "application/json-patch+json", step[1]); err != nil {
				return err
			}
		}
	}
	return c.apply(path, "fieldManager=trueup", document)
}

// reapply applies each object of a kind that node-fetch has changed, until the API server stops.
func (c client) reapply(apiVersion, kind string, documents map[string]string) {
	var list struct {
		Metadata struct{ ResourceVersion string }
	}
	check(json.Unmarshal(must(c.send(http.MethodGet, collection(apiVersion, kind, "")+"?limit=1", "", "")), &list))
	response, err := c.http.Get(c.host + collection(apiVersion, kind, "") + "?watch=true&resourceVersion=" + list.Metadata.ResourceVersion)
	check(err)
	defer response.Body.Close()
	for decoder := json.NewDecoder(response.Body); ; {
		var event struct {
			Object struct {
				Metadata struct {
					Namespace, Name string
					ManagedFields   json.RawMessage
				}
			}
		}
		if decoder.Decode(&event) != nil {
			return
		}
		if meta := event.Object.Metadata; strings.Contains(string(meta.ManagedFields), "node-fetch") {
			path := collection(apiVersion, kind, meta.Namespace) + "/" + meta.Name
			check(c.apply(path, "fieldManager=trueup", documents[path]))
		}
	}
}
