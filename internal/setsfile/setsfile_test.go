package setsfile

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"
)

const header = "apiVersion: trueup.gitops/v1\nkind: Sets\n"

var source = fstest.MapFS{
	"apps/cart/prod/a.yaml": {}, "apps/cart/test/a.yaml": {}, "apps/shop/prod/a.yaml": {}, "apps/.git/prod/a.yaml": {}, "apps/notes/prod": {},
	"odd/Big_One/a.yaml": {}, "odd/cart/a.yaml": {},
}

func listingOf(text string) (Listing, error) {
	file, err := Parse("sets.yaml", []byte(header+text))
	if err != nil {
		return Listing{}, err
	}
	return file.Expand(source, nil)
}

func TestListing(t *testing.T) {
	for text, want := range map[string]string{
		"sets: [{path: apps/*/prod, namespace: '{name}'}]":               "map[name:[cart] namespace:[cart] path:[apps/cart/prod]] map[name:[shop] namespace:[shop] path:[apps/shop/prod]]",
		"sets: [{path: /apps/c*/*/}]":                                    "map[name:[art-prod] path:[apps/cart/prod]] map[name:[art-test] path:[apps/cart/test]]",
		"sets: [{path: apps/*/test, name: '{name}-test', as: '{name}'}]": "map[as:[cart] name:[cart-test] path:[apps/cart/test]]",
		"defaults: {wait: true, set: [a=1]}\nsets: [{name: a, set: b=2}, {name: b, set: [], wait: false}]": "map[name:[a] set:[b=2] wait:[true]] " +
			"map[name:[b] set:[] wait:[false]]",
		"defaults: {path: x, ref: main}\nsets: [{name: a, source: 'oci://r/a'}]": "map[name:[a] source:[oci://r/a]]",
		"defaults: {depends-on: a}\nsets: [{name: a}, {name: b}]":                "map[name:[a]] map[depends-on:[a] name:[b]]",
		"sets: [{path: apps/*/prod}, {name: shop, path: ./apps/shop/prod, wait: true}]": "map[name:[cart] path:[apps/cart/prod]] " +
			"map[name:[shop] path:[./apps/shop/prod] wait:[true]]",
		"sets: [{name: a, semver: 1.10, set: ['list={x,y}']}]":                            "map[name:[a] semver:[1.10] set:[list={x,y}]]",
		"sets: [{name: cart}, {path: odd/*}]":                                             "map[name:[cart]] fault fault",
		"sets: [{path: apps/*/prod}, {path: odd/*}]":                                      "fault map[name:[shop] path:[apps/shop/prod]] fault fault",
		"sets: [{path: apps/*/test, namespace: '{name}" + strings.Repeat("x", 60) + "'}]": "fault",
		"sets: [{path: none/*}]":                                                          "sets.yaml:3: path none/* matches no folder; correct it, or take the entry out",
	} {
		listing, err := listingOf(text)
		got := listing.Unmatched
		for _, set := range listing.Sets {
			if set.Fault != nil {
				got = append(got, "fault")
			} else {
				got = append(got, fmt.Sprint(set.Keys))
			}
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: %v\n%s\nwant\n%s", text, err, strings.Join(got, " "), want)
		}
	}
}

func TestBadFileIsRefusedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"sets: []":                                                        "sets.yaml:1: it lists no sets; add one under sets",
		"sets:\n- a":                                                      "sets.yaml:4: expected a mapping",
		"sets:\n- name: a\n  kubeconfig: x":                               `sets.yaml:5: unknown key "kubeconfig"`,
		"sets:\n- name: a\n  namespace: {name}":                           `sets.yaml:5: namespace: YAML takes {name} for a mapping`,
		"sets:\n- name: a\n  path:":                                       "sets.yaml:5: path: expected a single value",
		"sets:\n- name: a\n  set: {a: b}":                                 "sets.yaml:5: set: expected a list",
		"sets:\n- name: a\n  namespace: '{env}'":                          "sets.yaml:5: namespace: {env} is not replaced",
		"sets:\n- name: a\n  as: '{{ .name }}'":                           "is not replaced",
		"sets:\n- path: a":                                                "sets.yaml:4: a set needs a name",
		"sets:\n- {name: a}\n- {name: a}":                                 "sets.yaml:5: the set a is listed twice, also on line 4",
		"sets:\n- {name: a, path: apps/*}":                                "makes several sets",
		"sets:\n- {path: apps/**}":                                        "the only pattern is *",
		"sets:\n- {path: '*', source: 'https://h'}":                       "list each set",
		"defaults: {name: a}\nsets: [{name: b}]":                          "sets.yaml:3: name cannot be a default",
		"sets:\n- {name: a, depends-on: b}\n- {name: b, depends-on: [a]}": "sets.yaml:4: depends-on is a cycle: a → b → a",
	} {
		if _, err := listingOf(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %s", text, err, want)
		}
	}
}

func FuzzSets(f *testing.F) {
	f.Add("defaults: {depends-on: [a]}\nsets: [{name: a}, {path: apps/*/prod, namespace: '{name}'}]")
	f.Fuzz(func(t *testing.T, text string) {
		listing, err := listingOf(text)
		if err != nil {
			return
		}
		named := map[string]bool{}
		for _, set := range listing.Sets {
			if set.Fault == nil && (named[set.Name] || set.Keys.One("name") != set.Name) {
				t.Fatalf("the name %q is given twice, or is not the set's", set.Name)
			}
			named[set.Name] = named[set.Name] || set.Fault == nil
		}
	})
}
