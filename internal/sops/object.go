package sops

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/getsops/sops/v3/cmd/sops/formats"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Object decrypts u in place, as Flux does: the object as a whole, or the files that a Secret holds.
// It fails rather than leave ciphertext, unless the object asks to be applied encrypted.
func (k Keys) Object(u *unstructured.Unstructured) (decrypted bool, err error) {
	if mode := object.StringAt(u, "metadata", "annotations", object.FluxDecryptKey); strings.EqualFold(mode, object.Disabled) {
		return false, nil
	}
	if metadata, _ := u.Object["sops"].(map[string]any); metadata["mac"] != nil {
		return true, k.wholeObject(u)
	}
	if hasCiphertext(u.Object) {
		return false, errNoSection
	}
	if u.GetKind() != "Secret" {
		return false, nil
	}
	data, _ := u.Object["data"].(map[string]any)
	for key, content := range object.SecretData(u.Object) {
		plain, was, err := k.File(key, []byte(content))
		if err != nil {
			return false, fmt.Errorf("key %q: %w", key, err)
		}
		if was {
			data[key], decrypted = base64.StdEncoding.EncodeToString(plain), true
		}
	}
	return decrypted, nil
}

func (k Keys) wholeObject(u *unstructured.Unstructured) error {
	data, err := json.Marshal(u.Object)
	if err != nil {
		return err
	}
	if data, err = k.decrypt(data, formats.Json, formats.Json); err != nil {
		return err
	}
	plain, err := object.Decode(data)
	if err != nil {
		return Error("what SOPS decrypted is not an object")
	}
	if hasCiphertext(plain.Object) {
		return Error("it has SOPS ciphertext that its sops section does not cover; encrypt the file again")
	}
	u.Object = plain.Object
	return nil
}

func hasCiphertext(content map[string]any) bool {
	for _, node := range object.Walk(content) {
		if text, _ := node.(string); strings.HasPrefix(text, ciphertextMark) {
			return true
		}
	}
	return false
}

// Leaves reports whether an object stays encrypted for lack of a key. err is what Object returned for it.
func (k Keys) Leaves(u *unstructured.Unstructured, err error) bool {
	if strings.EqualFold(u.GetAnnotations()[object.FluxDecryptKey], object.Disabled) {
		return false
	}
	return LacksKey(err) || ((err == nil || errors.Is(err, errNoSection)) && HasCiphertext(u))
}

// errNoSection is also what becomes of an item of an encrypted list that was passed over.
const errNoSection = Error("it has SOPS ciphertext but no sops section to decrypt it with; encrypt the file again")

// HasCiphertext reports whether any of an object is still encrypted, a Secret's encoded values included.
func HasCiphertext(u *unstructured.Unstructured) bool {
	if u.GetKind() == object.Secret.Kind {
		for _, value := range object.SecretData(u.Object) {
			if strings.Contains(value, ciphertextMark) {
				return true
			}
		}
	}
	return hasCiphertext(u.Object)
}

const ciphertextMark = "ENC[AES256_GCM,"
