// Package document reads YAML and JSON as people save them, within limits, and knows the line of what it reads.
// Its errors never quote a value, which might be a Secret's.
package document

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const (
	byteOrderMark = "\ufeff"
	// endOfFile is what DOS editors and copy append.
	endOfFile = "\x1a"
)

// Text returns data as UTF-8 with Unix line endings. guessed is set if it had to be read as Windows-1252.
func Text(data []byte) (text []byte, guessed bool) {
	from := wideEncoding(data)
	if guessed = from == nil && !utf8.Valid(data); guessed {
		from = charmap.Windows1252
	}
	if from != nil {
		if decoded, err := from.NewDecoder().Bytes(data); err == nil {
			data = decoded
		}
	}
	if bytes.IndexByte(data, '\r') >= 0 {
		for _, ending := range []string{"\r\r\n", "\r\n", "\r"} {
			data = bytes.ReplaceAll(data, []byte(ending), []byte("\n"))
		}
	}
	if bytes.Contains(data, []byte(byteOrderMark)) {
		// Files that were joined carry a mark each.
		data = bytes.ReplaceAll(bytes.TrimLeft(data, byteOrderMark), []byte("\n"+byteOrderMark), []byte("\n"))
	}
	return bytes.TrimSuffix(data, []byte(endOfFile)), guessed
}

// wideEncoding recognises UTF-16 and UTF-32, by their mark or by the zero bytes of a first character in ASCII.
func wideEncoding(data []byte) encoding.Encoding {
	if len(data) < 2 {
		return nil
	}
	has := func(at int, text string) bool { return bytes.HasPrefix(data[at:], []byte(text)) }
	switch {
	case has(0, "\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case has(0, "\xff\xfe\x00\x00"), has(1, "\x00\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case has(0, "\xfe\xff"), has(0, "\x00"):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case has(0, "\xff\xfe"), has(1, "\x00"):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	return nil
}
