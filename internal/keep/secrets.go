package keep

import (
	"regexp"
	"slices"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// isSecret reports whether an edit must not be written.
func (k *keeper) isSecret(o *Object, edit Edit) bool {
	m, public := o.Manifest, o.Public.Public
	if m.GroupKind() == object.Secret {
		return !secrecy.ShowsValue(m.Secrecy, m.ID, edit.Path)
	}
	isEncrypted := public == nil || public["sops"] != nil
	if m.Sensitive && (isEncrypted || (edit.change.After != nil && !o.Public.Shows(edit.change.After))) {
		return true
	}
	return k.looksSecret(m, edit.Path, edit.Value)
}

func (k *keeper) looksSecret(m *object.Manifest, path field.Path, value any) bool {
	inPlace := map[string]any{}
	field.Set(inPlace, path, value)
	if len(secrecy.Likely(nil, inPlace)) > 0 || login.Match(object.JSON(value)) {
		return true
	}
	// A Secret may hold a common word. One that the manifest has in plain text is no secret.
	isPublic := func(secret string) bool { return !m.Sensitive && secrecy.Repeats(m.Object().Object, []string{secret}) }
	return slices.ContainsFunc(k.secrets, func(secret string) bool { return secrecy.Repeats(value, []string{secret}) && !isPublic(secret) })
}

// login matches a URL with a password, a private key, and a flag that gives a password.
var login = regexp.MustCompile(`://[^/\s:@]*:[^/\s@$]+@|PRIVATE KEY-----|(?i:[-.](password|passwd|token|api-?key))=[^$"\s]`)
