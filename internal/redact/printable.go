package redact

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable returns text on one line, with every character that could steer a terminal spelt out as an escape.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, "\ufffd") {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// Shorten cuts text to at most limit characters, and marks the cut.
func Shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// Abridge is Shorten for a message whose end matters too. It cuts from the middle.
func Abridge(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit/2]) + "…" + string(runes[len(runes)-(limit-limit/2-1):])
	}
	return text
}

// EscapeJSON returns JSON with the same meaning, in which what is not printable beyond ASCII is written as an escape.
// Such characters steer a terminal, and the API server, which reads an apply as YAML, refuses or changes some.
func EscapeJSON(data []byte) []byte {
	unprintable := func(r rune) bool { return r >= unicode.MaxASCII && r <= 0xffff && !unicode.IsGraphic(r) }
	if !slices.ContainsFunc(data, func(b byte) bool { return b >= unicode.MaxASCII }) {
		return data
	}
	escaped := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if unprintable(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

// Escaping is a writer of whole lines of JSON, or of a log, that passes them through EscapeJSON.
type Escaping struct{ Out io.Writer }

func (e Escaping) Write(data []byte) (int, error) {
	if _, err := e.Out.Write(EscapeJSON(data)); err != nil {
		return 0, err
	}
	return len(data), nil
}
