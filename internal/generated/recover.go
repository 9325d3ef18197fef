package generated

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/list"
)

// recoverValue reads a call's value from the live objects. liveText returns a landing's field there, or "".
// It returns false unless every part of the value that the objects show was found.
func recoverValue(standIn Value, landings []landing, liveText func(landing) string) (Value, bool) {
	value := Value{Func: standIn.Func}
	showsKey := false
	for _, l := range list.Where(landings, func(l landing) bool { return l.spelling != nil }) {
		part := &value.Text
		if l.isKey {
			part = &value.Key
			showsKey = true
		}
		written := counterpart(l, liveText(l))
		plain := l.spelling.read(written)
		if *part == "" && l.spelling.write(plain) == written && families[value.Func].accepts(plain) {
			*part = plain
		}
	}
	if families[value.Func].isCertificate() && !showsKey && !takesKey(value.Func) {
		value.Key = standIn.Key
		value.KeyLost = true
	}
	return value, value.Text != "" && (!showsKey || value.Key != "")
}

var pemBlock = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]+-----.*?-----END [A-Z ]+-----\n?`)

// counterpart returns the text that the live field has in the place of a landing, or "" if that cannot be told.
// The source may have changed other parts of the field.
func counterpart(l landing, live string) string {
	own := l.text()
	switch {
	case live == "" || own == l.layout.text:
		return live
	case own == "":
		return ""
	case strings.HasPrefix(own, pemStart) && l.spelling != nil:
		ours, theirs := pemBlock.FindAllString(l.layout.text, -1), pemBlock.FindAllString(live, -1)
		if len(ours) != len(theirs) {
			return ""
		}
		return theirs[len(pemBlock.FindAllString(l.layout.text[:l.start], -1))]
	case strings.Contains(own, "\n"):
		rest, hasStart := strings.CutPrefix(live, l.layout.text[:l.start])
		if middle, hasEnd := strings.CutSuffix(rest, l.layout.text[l.end:]); hasStart && hasEnd {
			return middle
		}
		return ""
	}
	return byNeighbours(l, live)
}

var plainValue = regexp.MustCompile(`^[\w+/=-]*$`)

// byNeighbours finds the text between the same fixed texts as the landing's own.
func byNeighbours(l landing, live string) string {
	before, after := l.layout.around(l.span)
	opening, closing := `(?:^|[^\w.-])`+regexp.QuoteMeta(lastWord(before)), "$"
	if before == "" {
		opening = "^"
	}
	switch {
	case after != "" && strings.Contains(l.text(), after[:1]):
		closing = regexp.QuoteMeta(cmp.Or(leadingWord.FindString(after), after))
	case after != "":
		closing = regexp.QuoteMeta(after[:1])
	}
	// The live value may have the character that follows it, so a text of the same length and alphabet is looked for first.
	letter := `[\w+/=-]`
	if !plainValue.MatchString(l.text()) {
		letter = "."
	}
	sameLength := "(" + strings.Repeat(letter, len(l.text())) + ")"
	patterns := []string{opening + sameLength, opening + "(.+?)"}
	if lastWord(before) == before && l.start > len(before) && l.layout.text[l.start-len(before)-1] != '\n' { // It follows another value.
		patterns = []string{regexp.QuoteMeta(before) + sameLength, regexp.QuoteMeta(before) + "(.+?)"}
	}
	// The word before it may have changed. That leaves the length to go by, if the field has no other generated value.
	if before != "" && len(l.layout.spans) == 1 {
		patterns = append(patterns, regexp.QuoteMeta(before[len(before)-1:])+sameLength)
	}
	for _, pattern := range patterns {
		compiled, err := regexp.Compile("(?m)" + pattern + closing)
		if err != nil { // The text is not UTF-8.
			return ""
		}
		if found := sameAmong(l, layoutOf(compiled, l.layout.text), layoutOf(compiled, live)); found != "" {
			return found
		}
	}
	return ""
}

func layoutOf(pattern *regexp.Regexp, text string) layout {
	l := layout{text: text}
	for _, at := range pattern.FindAllStringSubmatchIndex(text, -1) {
		l.spans = append(l.spans, span{start: at[2], end: at[3]})
	}
	return l
}

// sameAmong picks the live span that stands for the landing, where several lines begin alike.
func sameAmong(l landing, ours, theirs layout) string {
	values := func(in layout) (values []Value) {
		for _, s := range in.spans {
			values = append(values, Value{Places: []Place{placeOf(l.place.Object, l.field, &in, s)}})
		}
		return values
	}
	own := slices.IndexFunc(ours.spans, func(s span) bool { return s.start == l.start })
	if their, found := match(values(ours), values(theirs), len(theirs.spans))[own]; found {
		return theirs.textOf(theirs.spans[their])
	}
	return ""
}

var anyWord = regexp.MustCompile(`[[:alnum:]]+`)

// losesWord reports whether a live field has a word that its new text lacks.
func losesWord(live, rendered string) bool {
	return slices.ContainsFunc(anyWord.FindAllString(live, -1), func(word string) bool { return !strings.Contains(rendered, word) })
}
