package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/spf13/pflag"

	"github.com/trueup-gitops/trueup/reconcile"
	"github.com/trueup-gitops/trueup/sources"
)

// commandLineWins has the flags with which an operator limits whoever writes the sets file.
var commandLineWins = []string{"as", "max-prune", "dry-run"}

// takeSets lets the keys of a sets file be read by the parser of the flags.
func (f *flags) takeSets() error {
	if f.Reconcile.Sets.File == "" {
		return nil
	}
	given := map[string][]string{}
	f.set.Visit(func(flag *pflag.Flag) {
		given[flag.Name] = []string{flag.Value.String()}
		if repeated, isList := flag.Value.(pflag.SliceValue); isList {
			given[flag.Name] = repeated.GetSlice()
		}
	})
	f.Reconcile.Sets.Resolve = func(keys map[string][]string) (reconcile.SetOptions, error) { return f.resolveSet(given, keys) }
	return nil
}

// resolveSet lays a set's keys over the flags that were given.
func (f *flags) resolveSet(given, keys map[string][]string) (reconcile.SetOptions, error) {
	merged := maps.Clone(given)
	if keys["source"] != nil || keys["ref"] != nil || keys["semver"] != nil {
		delete(merged, "ref")
		delete(merged, "semver")
	}
	for key, values := range keys {
		isLimited := slices.Contains(commandLineWins, key) && f.firstGiven([]string{key}) != ""
		if key != "verify-key" && !isLimited && f.set.Lookup(key) != nil { // The keys to verify by are in the source, and not on disk.
			merged[key] = values
		}
	}
	own := newFlags()
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		for _, value := range merged[name] {
			if own.set.Set(name, value) != nil {
				return reconcile.SetOptions{}, fmt.Errorf("--%s %q is not a valid %s", name, value, own.set.Lookup(name).Value.Type())
			}
		}
	}
	if err := cmp.Or(own.checkValues(), own.readVars()); err != nil {
		return reconcile.SetOptions{}, err
	}
	set := reconcile.SetOptions{Options: own.Reconcile}
	set.Namespace = cmp.Or(set.Namespace, f.Reconcile.Namespace)
	set.AgeKeyFile, set.AgeKeys, set.ScratchDir = f.Reconcile.AgeKeyFile, f.Reconcile.AgeKeys, f.Reconcile.ScratchDir
	if f.as == "" {
		set.As = own.as
	}
	if keys["as"] != nil && own.as == "" {
		return set, errors.New("--as is empty, which would give the set all of trueup's rights; name a user, or leave it out")
	}
	own.source.CacheDir = f.source.CacheDir
	own.source.AuthDir = f.source.AuthDir
	if own.source.URL != f.source.URL {
		if server := serverOf(own.source.URL); server.Host == "" || server.Scheme == "file" {
			return set, errors.New("--source must be the URL of a server; for a folder of the source that has this file, give only path")
		}
		own.source.AuthDir = f.hosts.authFor(own.source.URL)
	}
	verifies := len(keys["verify-key"]) > 0 && len(f.source.VerifyKeys) == 0
	if verifies && keys["source"] == nil {
		return set, errors.New("--verify-key is for a set with a source of its own, as a source cannot vouch for itself; give it on the command line")
	}
	set.Chart.Dependency = dependencies(len(own.source.VerifyKeys) > 0 || verifies, own.source, f.hosts)
	if !verifies && reflect.DeepEqual(own.source, f.source) {
		return set, nil
	}
	set.From = new(own.source)
	_, err := sources.New(own.source)
	return set, err
}
