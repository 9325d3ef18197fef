package generated

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/Masterminds/sprig/v3"
	"golang.org/x/crypto/bcrypt"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// family groups the generators whose values can take each other's place.
type family string

const (
	randomText   family = "text"
	randomNumber family = "number"
	clock        family = "clock"
	privateKey   family = "key"
	// salted values are made from their arguments, as certificates are. So they are made anew when those change.
	salted      family = "salted"
	authority   family = "authority"
	certificate family = "certificate"
)

var families = map[string]family{
	"randAlphaNum": randomText, "randAlpha": randomText, "randAscii": randomText, "randNumeric": randomText, "randBytes": randomText,
	"uuidv4": randomText, "shuffle": randomText, "randInt": randomNumber, "now": clock, "genPrivateKey": privateKey,
	"bcrypt": salted, "htpasswd": salted, "encryptAES": salted, "genCA": authority, "genCAWithKey": authority,
	"genSelfSignedCert": certificate, "genSelfSignedCertWithKey": certificate, "genSignedCert": certificate, "genSignedCertWithKey": certificate,
}

func (f family) isCertificate() bool { return f == authority || f == certificate }
func (f family) followsArgs() bool   { return f == salted || f.isCertificate() }

// originals are the functions as Helm has them.
var originals = sync.OnceValue(sprig.TxtFuncMap)

// call is one call of a generator.
type call struct {
	name string
	args []any
}

func (c call) family() family { return families[c.name] }

func (c call) digest() string {
	if c.name == "shuffle" { // Its argument is most often random itself.
		return object.Digest([]any{c.name, len(c.text(0))})
	}
	return object.Digest([]any{c.name, c.args})
}

func (c call) text(index int) string { return fmt.Sprint(c.args[index]) }

// original calls Helm's function.
func (c call) original() (Value, error) {
	in := make([]reflect.Value, len(c.args))
	for i, arg := range c.args {
		in[i] = reflect.ValueOf(arg)
	}
	out := reflect.ValueOf(originals()[c.name]).Call(in)
	if err, failed := out[len(out)-1].Interface().(error); failed {
		return Value{}, err
	}
	if out[0].Kind() == reflect.Struct {
		return Value{Text: out[0].FieldByName("Cert").String(), Key: out[0].FieldByName("Key").String()}, nil
	}
	return Value{Text: out[0].String()}, nil
}

// draw makes a new value. Sprig takes two of them from math/rand, so those are made here.
func (c call) draw(now time.Time) (value Value, err error) {
	random := mathrand.New(cryptoSource{})
	switch c.name {
	case "now":
		value.Text = now.UTC().Format(time.RFC3339Nano)
	case "randInt":
		low, high := c.bounds()
		if high <= low {
			return value, errors.New("its second number must be greater than the first")
		}
		value.Text = strconv.Itoa(low + random.IntN(high-low))
	case "shuffle":
		letters := []rune(c.text(0))
		random.Shuffle(len(letters), func(i, j int) { letters[i], letters[j] = letters[j], letters[i] })
		value.Text = string(letters)
	default:
		value, err = c.original()
	}
	value.Func = c.name
	value.Args = c.digest()
	return value, err
}

func (c call) bounds() (low, high int) {
	low, _ = c.args[0].(int)
	high, _ = c.args[1].(int)
	return low, high
}

type cryptoSource struct{}

func (cryptoSource) Uint64() uint64 {
	var data [8]byte
	_, _ = rand.Read(data[:]) // It never fails.
	return binary.LittleEndian.Uint64(data[:])
}

// remake returns a value that follows its arguments, made for this call. A certificate keeps its key.
func (c call) remake(old Value) (Value, error) {
	making := c
	if c.family().isCertificate() && !old.KeyLost {
		making = c.withKey(old.Key)
	}
	value, err := making.original()
	value.Func = c.name
	value.Args = c.digest()
	return value, err
}

// wasMadeFor reports whether a value that was recovered from a live object fits the call. If blind is set, the call has a
// stand-in for its secret argument, which then says nothing.
func (c call) wasMadeFor(value Value, blind bool) bool {
	switch c.name {
	case "bcrypt":
		return blind || bcrypt.CompareHashAndPassword([]byte(value.Text), []byte(c.text(0))) == nil
	case "htpasswd":
		hash, sameUser := strings.CutPrefix(value.Text, c.text(0)+":")
		return sameUser && (blind || bcrypt.CompareHashAndPassword([]byte(hash), []byte(c.text(1))) == nil)
	case "encryptAES":
		return blind || decrypts(c.text(0), value.Text, c.text(1))
	}
	return !c.family().isCertificate() || c.certifies(value, blind)
}

func decrypts(password, encrypted, plain string) bool {
	defer func() { _ = recover() }() // Sprig panics on a text that the password does not open.
	opened, err := call{name: "decryptAES", args: []any{password, encrypted}}.original()
	return err == nil && opened.Text == plain
}

// vary returns a value of the same shape that differs wherever it can, so that every text made from it differs too.
func (c call) vary(value Value) (Value, error) {
	varied := Value{Func: c.name, Args: c.digest()}
	switch {
	case c.family().isCertificate():
		return c.withKey(spareKey()).probeCertificate()
	case c.family() == salted:
		return c.draw(time.Time{})
	case c.name == "genPrivateKey":
		varied.Text = spareKey()
	case c.name == "now":
		instant, _ := time.Parse(time.RFC3339Nano, value.Text)
		varied.Text = instant.AddDate(1, 1, 1).Add(time.Hour + time.Minute + time.Second + 111111111).Format(time.RFC3339Nano)
	case c.name == "randInt":
		low, high := c.bounds()
		number, _ := strconv.Atoi(value.Text)
		varied.Text = strconv.Itoa(low)
		if number != high-1 {
			varied.Text = strconv.Itoa(high - 1)
		}
	case c.name == "randBytes":
		data, _ := base64.StdEncoding.DecodeString(value.Text)
		for i := range data {
			data[i] ^= 0xff
		}
		varied.Text = base64.StdEncoding.EncodeToString(data)
	default:
		varied.Text = secrecy.Disguise(value.Text)
	}
	return varied, nil
}

// result returns the value as a template is to get it.
func (v Value) result(of reflect.Type) reflect.Value {
	result := reflect.New(of).Elem()
	switch family := families[v.Func]; {
	case family == clock:
		instant, _ := time.Parse(time.RFC3339Nano, v.Text)
		result.Set(reflect.ValueOf(instant))
	case family == randomNumber:
		number, _ := strconv.ParseInt(v.Text, 10, 64)
		result.SetInt(number)
	case family.isCertificate():
		result.FieldByName("Cert").SetString(v.Text)
		result.FieldByName("Key").SetString(v.Key)
	default:
		result.SetString(v.Text)
	}
	return result
}

// accepts reports whether a text from a live object can be a value of the family.
func (f family) accepts(text string) bool {
	switch {
	case f == randomNumber:
		_, err := strconv.Atoi(text)
		return err == nil
	case f == clock:
		return false // A template formats the time, and what it left out cannot be known.
	case f == privateKey, f.isCertificate():
		return strings.HasPrefix(text, pemStart)
	}
	return text != ""
}
