// Package sops decrypts SOPS files and objects in memory. It holds age keys itself, and hands any other to a key service.
package sops

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/getsops/sops/v3"
	"github.com/getsops/sops/v3/aes"
	"github.com/getsops/sops/v3/cmd/sops/formats"
	"github.com/getsops/sops/v3/config"
	"github.com/getsops/sops/v3/stores/dotenv"
	"github.com/getsops/sops/v3/stores/ini"
	"github.com/getsops/sops/v3/stores/json"
	"github.com/getsops/sops/v3/stores/yaml"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Keys are age identities, and key services. The zero value has none.
type Keys struct {
	identities []age.Identity
	Services   *Services
	// assigned, unless nil, names the only keys that the services may be asked for.
	assigned []string
	// Fault is why some could not be read. It matters only if something is encrypted.
	Fault error
	// PassOver has File return as it is what no key opens.
	PassOver bool
}

// Any reports whether there is a key to try.
func (k Keys) Any() bool { return len(k.identities) > 0 || k.Services != nil }

// Add reads identities as age-keygen writes them.
func (k *Keys) Add(data []byte) error {
	var trimmed bytes.Buffer
	for line := range bytes.Lines(document.Decode(data)) {
		// A plugin is a program that trueup does not run.
		if line = bytes.TrimSpace(line); !bytes.HasPrefix(line, []byte("AGE-PLUGIN-")) {
			trimmed.Write(append(bytes.Clone(line), '\n'))
		}
	}
	identities, err := age.ParseIdentities(&trimmed)
	if err != nil { // Its message may quote the key.
		return errors.New("expected age identities, one AGE-SECRET-KEY-1... to a line")
	}
	k.identities = append(k.identities, identities...)
	return nil
}

// Only returns the keys that belong to these age recipients, or have these names.
func (k Keys) Only(recipients []string) Keys {
	k.assigned = append([]string{}, recipients...)
	k.identities = list.Where(k.identities, func(identity age.Identity) bool {
		switch own := identity.(type) {
		case *age.X25519Identity:
			return slices.Contains(recipients, own.Recipient().String())
		case *age.HybridIdentity:
			return slices.Contains(recipients, own.Recipient().String())
		}
		return false
	})
	return k
}

// Error says why something stays encrypted. Somebody with other keys may be able to decrypt it.
type Error string

func (e Error) Error() string { return string(e) }

const (
	errNoKey    = Error("it is encrypted with SOPS; give its age key with --sops-age-key-file, or use --sops-keyservice")
	errOtherKey = Error("it is encrypted with SOPS, but not for any of the given age keys; other kinds of key need --sops-keyservice")
	errUnopened = Error("it is encrypted with SOPS, and no key opens it")
)

// LacksKey reports whether err says that none of the keys opens something.
func LacksKey(err error) bool {
	return errors.Is(err, errNoKey) || errors.Is(err, errOtherKey) || errors.Is(err, errUnopened)
}

// encryptedAs returns the format of data if SOPS encrypted it.
func encryptedAs(data []byte) (formats.Format, bool) {
	has := func(marker string) bool { return bytes.Contains(data, []byte(marker)) }
	switch {
	case !has(ciphertextMark):
	case has(`"mac": "ENC[`), has(`"mac":"ENC[`):
		return formats.Json, true
	case has("mac: ENC["):
		return formats.Yaml, true
	case has("sops_mac=ENC["):
		return formats.Dotenv, true
	case has("[sops]"):
		return formats.Ini, true
	}
	return 0, false
}

// WhyUnopened returns the error for a file that File has passed over, or nil.
func (k Keys) WhyUnopened(name string, data []byte) error {
	k.PassOver = false
	_, _, err := k.File(name, data)
	return err
}

// File decrypts data into the format that name's extension gives. Data that is not encrypted comes back as it is.
func (k Keys) File(name string, data []byte) (plain []byte, decrypted bool, err error) {
	from, encrypted := encryptedAs(data)
	if !encrypted {
		return data, false, nil
	}
	text, err := document.Text(name, data)
	if err != nil {
		return nil, true, err
	}
	plain, err = k.decrypt(text, from, formatOf(name))
	if k.PassOver && LacksKey(err) {
		return data, false, nil
	}
	return plain, true, err
}

var wholeFile = regexp.MustCompile(`(?m)^\s+(un)?encrypted_comment_regex:|^items:|^\t"items":`)

// NeedsWholeFile reports whether data is encrypted so that its objects cannot be decrypted one by one: as the items of
// a list, or by their comments.
func NeedsWholeFile(data []byte) bool {
	_, encrypted := encryptedAs(data)
	return encrypted && wholeFile.Match(data) && !bytes.Contains(data, []byte(object.FluxDecryptKey))
}

// Opens reports whether data is encrypted in the format that name gives, and there are keys to try. Flux decrypts
// such a file before Kustomize hashes it into a Secret's name, and any other afterwards.
func (k Keys) Opens(name string, data []byte) bool {
	from, encrypted := encryptedAs(data)
	return encrypted && k.Any() && (from == formatOf(name) || (from == formats.Json && formatOf(name) == formats.Binary))
}

func formatOf(name string) formats.Format {
	if strings.HasSuffix(name, ".dockerconfigjson") {
		return formats.Json
	}
	return formats.FormatForPath(name)
}

// decrypt does not check the MAC over the whole file, nor does Flux: Kustomize changes names and labels first.
// Each value is still authenticated, together with its path.
func (k Keys) decrypt(data []byte, from, to formats.Format) (plain []byte, err error) {
	if !k.Any() {
		if k.Fault != nil {
			return nil, fmt.Errorf("%w: %w", Error("it is encrypted with SOPS, and the keys cannot be read"), k.Fault)
		}
		return nil, errNoKey
	}
	// The library's errors may quote content, and it panics on some damaged files.
	damaged := Error("SOPS cannot decrypt it; it was changed after encryption, or is not in the format that its name says")
	defer func() {
		if recover() != nil {
			plain, err = nil, damaged
		}
	}()
	tree, err := store(from).LoadEncryptedFile(data)
	if err != nil {
		return nil, damaged
	}
	dataKey, err := k.dataKey(tree.Metadata)
	if err != nil {
		return nil, err
	}
	if _, err := tree.Decrypt(dataKey, aes.NewCipher()); err != nil {
		return nil, damaged
	}
	if to == formats.Binary && from != formats.Json {
		to = from // Only JSON can wrap a binary file.
	}
	if plain, err = store(to).EmitPlainFile(tree.Branches); err != nil {
		return nil, damaged
	}
	return plain, nil
}

func store(format formats.Format) sops.Store {
	defaults := config.NewStoresConfig()
	switch format {
	case formats.Yaml:
		return yaml.NewStore(&defaults.YAML)
	case formats.Json:
		return json.NewStore(&defaults.JSON)
	case formats.Dotenv:
		return dotenv.NewStore(&defaults.Dotenv)
	case formats.Ini:
		return ini.NewStore(&defaults.INI)
	default:
		return json.NewBinaryStore(&defaults.JSONBinary)
	}
}
