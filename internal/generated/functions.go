package generated

import (
	"maps"
	"reflect"
	"slices"
	"text/template"
	"time"
)

// script answers a run's calls of generators. index counts them from 0.
type script func(index int, c call) (Value, error)

// tape is the calls of one run, and what each returned.
type tape struct {
	script script
	calls  []call
	values []Value
	// hashed has the text that each digest was taken of.
	hashed map[string]string
}

func (t *tape) next(c call) Value {
	value, err := t.script(len(t.calls), c)
	if err != nil {
		panic(err) // text/template makes an error of it, and adds the template's line.
	}
	t.calls = append(t.calls, c)
	t.values = append(t.values, value)
	return value
}

// functions returns a replacement for each of Helm's functions whose result its arguments do not decide.
func (t *tape) functions() template.FuncMap {
	functions := template.FuncMap{"keys": sortedKeys, "values": sortedValues}
	for name := range families {
		signature := reflect.TypeOf(originals()[name])
		functions[name] = reflect.MakeFunc(signature, func(in []reflect.Value) []reflect.Value {
			c := call{name: name}
			for _, arg := range in {
				c.args = append(c.args, arg.Interface())
			}
			out := []reflect.Value{t.next(c).result(signature.Out(0))}
			if signature.NumOut() > 1 {
				out = append(out, reflect.Zero(signature.Out(1)))
			}
			return out
		}).Interface()
	}
	for _, name := range []string{"sha1sum", "sha256sum", "sha512sum"} {
		sum, _ := originals()[name].(func(string) string)
		functions[name] = func(text string) string {
			digest := sum(text)
			t.hashed[digest] = text
			return digest
		}
	}
	t.addDateFunctions(functions)
	return functions
}

// addDateFunctions replaces the functions that read the clock, as most do when they are given no time. The machine's
// time zone is not used, as it differs between a daemon and CI.
func (t *tape) addDateFunctions(functions template.FuncMap) {
	now, _ := functions["now"].(func() time.Time)
	instantOf := func(date any) time.Time {
		switch date := date.(type) {
		case time.Time:
			return date
		case *time.Time:
			return *date
		case int, int32, int64:
			return time.Unix(reflect.ValueOf(date).Int(), 0)
		}
		return now()
	}
	format, _ := originals()["dateInZone"].(func(string, any, string) string)
	round, _ := originals()["durationRound"].(func(any) string)
	inZone := func(layout string, date any, zone string) string {
		if zone == "Local" {
			zone = "UTC"
		}
		return format(layout, instantOf(date), zone)
	}
	functions["dateInZone"] = inZone
	functions["date_in_zone"] = inZone
	functions["date"] = func(layout string, date any) string { return inZone(layout, date, "UTC") }
	functions["htmlDate"] = func(date any) string { return inZone(time.DateOnly, date, "UTC") }
	functions["htmlDateInZone"] = func(date any, zone string) string { return inZone(time.DateOnly, date, zone) }
	functions["ago"] = func(date any) string { return now().Sub(instantOf(date)).Round(time.Second).String() }
	functions["durationRound"] = func(duration any) string {
		if since, isTime := duration.(time.Time); isTime {
			duration = int64(now().Sub(since))
		}
		return round(duration)
	}
}

func sortedKeys(dicts ...map[string]any) []string {
	keys := []string{}
	for _, dict := range dicts {
		keys = append(keys, slices.Sorted(maps.Keys(dict))...)
	}
	return keys
}

func sortedValues(dict map[string]any) []any {
	values := []any{}
	for _, key := range sortedKeys(dict) {
		values = append(values, dict[key])
	}
	return values
}
