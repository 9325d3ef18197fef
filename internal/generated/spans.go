package generated

import (
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// span is the part of a field's text that one call decides.
type span struct {
	call       int
	start, end int
	// spelling is how the value is written there. It is nil if the text cannot be turned back into the value.
	spelling *spelling
	// isKey is set if the text is a certificate's key, and not the certificate.
	isKey bool
}

// spelling is a way in which templates commonly write a value.
type spelling struct {
	write func(string) string
	// read returns a value that write turns into the text, if there is one.
	read func(string) string
}

func same(text string) string     { return text }
func toBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
func fromBase64(text string) string {
	plain, _ := base64.StdEncoding.DecodeString(text) // The caller writes the result again, and compares.
	return string(plain)
}

var spellings = []*spelling{
	{same, same},
	{strings.TrimSpace, func(text string) string { return text + "\n" }},
	{toBase64, fromBase64},
	{func(text string) string { return toBase64(toBase64(text)) }, func(text string) string { return fromBase64(fromBase64(text)) }},
	{fromBase64, toBase64},
	{strings.ToLower, same},
	{strings.ToUpper, same},
	{url.QueryEscape, func(text string) string {
		plain, _ := url.QueryUnescape(text)
		return plain
	}},
}

// spansOf finds a call's spans in a text. varied is the same field in a run where only that call returned another value.
func spansOf(index int, value Value, text, varied string) []span {
	var spans []span
	for _, part := range []span{{call: index}, {call: index, isKey: true}} {
		spans = append(spans, spelledOut(part, value, text, varied)...)
	}
	if len(spans) > 0 {
		return spans
	}
	lines, variedLines := strings.SplitAfter(text, "\n"), strings.SplitAfter(varied, "\n")
	if len(lines) != len(variedLines) || strings.Contains(text, pemStart) {
		lines, variedLines = []string{text}, []string{varied}
	}
	offset := 0
	for i, line := range lines {
		if start, end := differingWords(line, variedLines[i]); start < end {
			spans = append(spans, span{call: index, start: offset + start, end: offset + end})
		}
		offset += len(line)
	}
	return spans
}

// spelledOut returns the spans that have one part of the value in some spelling.
func spelledOut(part span, value Value, text, varied string) (spans []span) {
	plain := value.Text
	if part.isKey {
		plain = value.Key
	}
	first, last := differingWords(text, varied)
	for _, part.spelling = range spellings {
		written := part.spelling.write(plain)
		// A short text may be there by chance. It counts only if it is all that differs.
		isShort := len(written) < shortText
		if written == "" || (isShort && text[first:last] != written) || (!isShort && strings.Contains(varied, written)) {
			continue
		}
		if isShort {
			part.start, part.end = first, last
			return []span{part}
		}
		for from := 0; strings.Contains(text[from:], written); from = part.end {
			part.start = from + strings.Index(text[from:], written)
			part.end = part.start + len(written)
			spans = append(spans, part)
		}
		if len(spans) > 0 {
			break
		}
	}
	return spans
}

const shortText = 5

// differingWords returns the range of a that differs from b, widened to whole words.
func differingWords(a, b string) (start, end int) {
	if a == b {
		return 0, 0
	}
	for start < min(len(a), len(b)) && a[start] == b[start] {
		start++
	}
	end = len(a)
	for other := len(b); end > start && other > start && a[end-1] == b[other-1]; other-- {
		end--
	}
	for start > 0 && isWordByte(a[start-1]) {
		start--
	}
	for end < len(a) && isWordByte(a[end]) {
		end++
	}
	return start, end
}

func isWordByte(b byte) bool { return b >= '0' && b <= '9' || b|0x20 >= 'a' && b|0x20 <= 'z' }

// layout is a field's text with all of its spans, in order.
type layout struct {
	text  string
	spans []span
}

func (l layout) textOf(s span) string { return l.text[s.start:s.end] }

// widenToCarriers gives a value that lands through another, as a key does through its certificate, that one's span.
// Which of those bytes differ between two runs is chance, and a place must not depend on that.
func (l layout) widenToCarriers() {
	for i, s := range l.spans {
		carries := func(other span) bool { return other.spelling != nil && other.start <= s.start && s.end <= other.end }
		if s.spelling != nil || s.start == s.end {
			continue
		}
		if at := slices.IndexFunc(l.spans, carries); at >= 0 {
			l.spans[i].start, l.spans[i].end = l.spans[at].start, l.spans[at].end
		}
	}
}

// masked returns the text before an offset, with one * for each span, or for spans that overlap.
func (l layout) masked(upTo int) string {
	var masked strings.Builder
	at := 0
	for _, s := range l.spans {
		if s.start >= upTo {
			break
		}
		if s.start >= at {
			masked.WriteString(l.text[at:s.start] + "*")
		}
		at = max(at, s.end)
	}
	return masked.String() + l.text[at:max(at, upTo)]
}

// around returns the fixed text on a span's line, from the span before it and up to the one after it.
func (l layout) around(s span) (before, after string) {
	from, to := strings.LastIndex(l.text[:s.start], "\n")+1, len(l.text)
	if end := strings.Index(l.text[s.end:], "\n"); end >= 0 {
		to = s.end + end
	}
	for _, other := range l.spans {
		if other.end <= s.start {
			from = max(from, other.end)
		} else if other.start >= s.end {
			to = min(to, other.start)
		}
	}
	return l.text[from:s.start], l.text[s.end:to]
}

var (
	trailingWord = regexp.MustCompile(`[\w.-]*\W*$`)
	leadingWord  = regexp.MustCompile(`^\W*\w+`)
	// openBraces matches an opening brace that is not yet closed, with the key before it.
	openBraces = regexp.MustCompile(`("?[\w.-]+"?\s*:\s*)?\{[^{}\n]*$`)
)

// braces returns the innermost braces on a span's line that hold it, as JSON has around each item of a list.
func (l layout) braces(s span) (item string, found bool) {
	before := l.masked(s.start)
	opening := openBraces.FindString(before[strings.LastIndex(before, "\n")+1:])
	rest, _, found := strings.Cut(l.masked(len(l.text))[len(before):], "}")
	return opening + rest, found && opening != "" && !strings.Contains(rest, "\n")
}

// lastWord returns the end of a text from its last word on, which is most often the key of the value that follows.
func lastWord(text string) string { return trailingWord.FindString(text) }

// context returns what tells a span from the others of a configuration file: the lines that its own is indented under,
// with the heading of its section, and all the lines of the innermost of those blocks.
func (l layout) context(s span) (path, block []string) {
	lines := strings.Split(l.masked(len(l.text)), "\n")
	own := min(strings.Count(l.masked(s.start), "\n"), len(lines)-1)
	top := own
	isItem := strings.HasPrefix(strings.TrimSpace(lines[own]), "- ")
	for i, indent := own-1, indentOf(lines[own]); i >= 0; i-- {
		line := strings.TrimSpace(lines[i])
		isHeading := strings.HasPrefix(lines[i], "[")
		if line == "" || (indentOf(lines[i]) >= indent && !isHeading) {
			continue
		}
		if len(path) == 0 && !isItem {
			top = i
		}
		path = append(path, line)
		indent = indentOf(lines[i])
		if isHeading {
			break
		}
	}
	below := lines[top+1:]
	if end := slices.IndexFunc(below, func(line string) bool { return indentOf(line) <= indentOf(lines[top]) }); end >= 0 {
		below = below[:end]
	}
	return path, append([]string{lines[top]}, below...)
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }
