package confine

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"
)

type errand struct {
	Do    string
	Value any
}

func deeper(depth int) int {
	if depth < 0 {
		return 0
	}
	return deeper(depth+1) + 1
}

var sample = &Work[errand, errand, string, string]{
	Name:   "sample",
	Limits: Limits{Step: 2 * time.Second, Total: 4 * time.Second, Memory: 128 << 20},
	Do: func(e errand, parent *Parent[string, string]) errand {
		switch e.Do {
		case "ask":
			e.Value = parent.Ask("one") + parent.Ask("two")
		case "spin", "spin in steps":
			for {
				if e.Do == "spin in steps" {
					parent.Progress()
				}
			}
		case "allocate":
			e.Value = strings.Repeat("x", 256<<20) // It is kept, or it may be collected before the limit is checked.
			time.Sleep(time.Minute)
		case "recurse":
			e.Value = deeper(0)
		case "panic":
			panic("hunter2")
		}
		return e
	},
}

func init() { sample.Serve() }

func TestValuesKeepTheirTypes(t *testing.T) {
	sent := errand{Value: map[string]any{"whole": int64(3), "float": 3.0, "none": nil, "list": []any{}, "bytes": "\xff", "map": map[string]any{}}}
	if got, err := sample.Run(t.Context(), sent, nil); err != nil || !reflect.DeepEqual(*got, sent) {
		t.Fatalf("%#v, %v", got, err)
	}
}

func TestQuestionsAreAnswered(t *testing.T) {
	if got, err := sample.Run(t.Context(), errand{Do: "ask"}, strings.ToUpper); err != nil || got.Value != "ONETWO" {
		t.Fatal(got, err)
	}
}

func TestWorkEndsAtItsLimits(t *testing.T) {
	for do, want := range map[string]error{"spin": ErrTime, "spin in steps": ErrTime, "allocate": ErrMemory, "recurse": ErrMemory} {
		if _, err := sample.Run(t.Context(), errand{Do: do}, nil); !errors.Is(err, want) {
			t.Errorf("%s: %v", do, err)
		}
	}
}

func TestPanicIsAnErrorThatQuotesNothing(t *testing.T) {
	if _, err := sample.Run(t.Context(), errand{Do: "panic"}, nil); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Fatal(err)
	}
}

func TestCancellingEndsTheWorker(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := sample.Run(ctx, errand{Do: "ask"}, func(string) string {
		cancel()
		time.Sleep(200 * time.Millisecond)
		return ""
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}
