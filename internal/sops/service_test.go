package sops

import (
	"testing"

	"github.com/getsops/sops/v3/azkv"
	"github.com/getsops/sops/v3/gcpkms"
	"github.com/getsops/sops/v3/keys"
	"github.com/getsops/sops/v3/keyservice"
	"github.com/getsops/sops/v3/kms"
	"github.com/getsops/sops/v3/pgp"
)

func TestNamesOfKeys(t *testing.T) {
	services, err := NewServices([]string{"unix:///absent"}, []string{"https://ours.example.com/"})
	if err != nil {
		t.Fatal(err)
	}
	for want, master := range map[string]keys.MasterKey{
		"":                                   &pgp.MasterKey{Fingerprint: "AB"},
		"arn:key":                            &kms.MasterKey{Arn: "arn:key"},
		"arn:key+arn:role|admin":             &kms.MasterKey{Arn: "arn:key", Role: "arn:role", AwsProfile: "admin"},
		"projects/p/cryptoKeys/k":            &gcpkms.MasterKey{ResourceID: "projects/p/cryptoKeys/k"},
		"https://ours.example.com/keys/k/1":  &azkv.MasterKey{VaultURL: "https://ours.example.com", Name: "k", Version: "1"},
		"https://other.example.com/keys/k/1": &azkv.MasterKey{VaultURL: "https://other.example.com", Name: "k", Version: "1"},
	} {
		key := keyservice.KeyFromMasterKey(master)
		if got, refusal := nameOf(&key), services.admit(&key); got != want || (refusal != nil) != (want == "https://other.example.com/keys/k/1") {
			t.Errorf("got %q and %v, want %q", got, refusal, want)
		}
	}
}
