package generated

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

const pemStart = "-----BEGIN "

// spareKey is for the runs whose output is only compared. It is of the kind that is quickest to make.
var spareKey = sync.OnceValue(func() string {
	key, _ := call{name: "genPrivateKey", args: []any{"ecdsa"}}.original() // It returns no error.
	return key.Text
})

func takesKey(generator string) bool { return strings.HasSuffix(generator, "WithKey") }

// withKey returns the call that makes the same certificate for a key that exists. A key that the chart gives stays.
func (c call) withKey(key string) call {
	if takesKey(c.name) {
		return c
	}
	return call{name: c.name + "WithKey", args: append(slices.Clone(c.args), key)}
}

// probeCertificate makes a certificate for a run whose output is only compared. If the issuer's key is lost, the
// certificate signs itself.
func (c call) probeCertificate() (Value, error) {
	value, err := c.original()
	if err != nil && c.issuer() != "" {
		value, err = call{name: "genSelfSignedCertWithKey", args: append(slices.Clone(c.args[:4]), spareKey())}.original()
	}
	value.Func = c.name
	return value, err
}

// issuer returns the certificate that is to sign, or "" if the new one signs itself.
func (c call) issuer() string {
	if !strings.HasPrefix(c.name, "genSignedCert") {
		return ""
	}
	return reflect.ValueOf(c.args[4]).FieldByName("Cert").String()
}

func parseCertificate(text string) *x509.Certificate {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil
	}
	parsed, _ := x509.ParseCertificate(block.Bytes) // It is nil after an error.
	return parsed
}

// certifies reports whether a certificate has the names and the lifetime that the call asks for, and its issuer's signature.
func (c call) certifies(value Value, anyIssuer bool) bool {
	parsed := parseCertificate(value.Text)
	if parsed == nil || parsed.Subject.CommonName != c.text(0) {
		return false
	}
	days, _ := c.args[slices.IndexFunc(c.args, func(arg any) bool { return reflect.TypeOf(arg).Kind() == reflect.Int })].(int)
	if lifetime := parsed.NotAfter.Sub(parsed.NotBefore); (lifetime - time.Duration(days)*24*time.Hour).Abs() > time.Hour {
		return false
	}
	if c.family() == authority {
		return true
	}
	addresses, _ := c.args[1].([]any)
	names, _ := c.args[2].([]any)
	sameAddress := func(have net.IP, want any) bool { return have.Equal(net.ParseIP(fmt.Sprint(want))) }
	sameName := func(have string, want any) bool { return have == fmt.Sprint(want) }
	if !slices.EqualFunc(parsed.IPAddresses, addresses, sameAddress) || !slices.EqualFunc(parsed.DNSNames, names, sameName) {
		return false
	}
	issuer := parseCertificate(c.issuer())
	return anyIssuer || issuer == nil || parsed.CheckSignatureFrom(issuer) == nil
}

// Expiry is the end of a generated certificate. Nothing renews one unasked.
type Expiry struct {
	Object object.ID
	// WarnFrom is 30 days before End, or a third of the certificate's life if that is less.
	WarnFrom, End time.Time
}

// Warning returns what is to be said at this time, or "".
func (e Expiry) Warning(now time.Time) string {
	if now.Before(e.WarnFrom) {
		return ""
	}
	verb := "expires"
	if now.After(e.End) {
		verb = "expired"
	}
	return fmt.Sprintf("the certificate that the chart generated for %s/%s %s on %s; renew it with %s",
		e.Object.Kind, e.Object.Name, verb, e.End.UTC().Format(time.DateOnly), regenerateFlag(e.Object))
}

// ExpiryOf returns the end of the first certificate in a text, if it has one.
func ExpiryOf(id object.ID, text string) (_ Expiry, found bool) {
	parsed := parseCertificate(text)
	if parsed == nil {
		return Expiry{}, false
	}
	notice := min(30*24*time.Hour, parsed.NotAfter.Sub(parsed.NotBefore)/3)
	return Expiry{Object: id, WarnFrom: parsed.NotAfter.Add(-notice), End: parsed.NotAfter}, true
}

func regenerateFlag(id object.ID) string { return "--once --regenerate " + id.Kind + "/" + id.Name }
