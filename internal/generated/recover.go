package generated

import (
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
	if found := byNeighbours(l, live); found != "" {
		return found
	}
	return byShape(l, live)
}

// byNeighbours finds the text between the same fixed texts as the landing's own.
func byNeighbours(l landing, live string) string {
	before, after := l.layout.around(l.span)
	opening, closing := regexp.QuoteMeta(before), "$"
	if lineStart := l.start - len(before); lineStart == 0 || l.layout.text[lineStart-1] == '\n' {
		opening = "^" + opening
	}
	if after != "" {
		closing = regexp.QuoteMeta(after[:1])
	}
	openings := []string{opening}
	if word := lastWord(before); word != "" {
		openings = append(openings, `(?:^|[^\w.-])`+regexp.QuoteMeta(word))
	}
	for _, opening := range openings {
		// The value may itself have the character that follows it, so a text of its own length is looked for first.
		for _, middle := range []string{strings.Repeat(".", len(l.text())), ".+?"} {
			pattern, err := regexp.Compile("(?m)" + opening + "(" + middle + ")" + closing)
			if err != nil { // The text is not UTF-8.
				return ""
			}
			if found := sameAmong(l, layoutOf(pattern, l.layout.text), layoutOf(pattern, live)); found != "" {
				return found
			}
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

// byShape finds the one word of the value's length that the live field has and the source lacks. Where a field has other
// generated values, that word may be one of them.
func byShape(l landing, live string) string {
	if candidates := strangers(l, live, l.layout.text); len(candidates) == 1 && len(l.layout.spans) == 1 {
		return candidates[0]
	}
	return ""
}

// strangers returns the words of a live field that look like the landing's value, and that rendered lacks.
func strangers(l landing, live, rendered string) []string {
	const shortest = 8
	own := l.text()
	words := strings.FieldsFunc(live, func(r rune) bool { return r > 127 || (!isWordByte(byte(r)) && !strings.ContainsRune(own+"-+", r)) })
	slices.Sort(words)
	return list.Where(slices.Compact(words), func(word string) bool {
		return len(word) == len(own) && len(word) >= shortest && !strings.Contains(rendered, word)
	})
}
