package inventory

import (
	"reflect"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

func recordsOf(record Record) records {
	kept := records{}
	kept.put(record)
	return kept
}

// eachFieldSet calls check with each field below value set in turn, and all others zero.
func eachFieldSet(value reflect.Value, path string, check func(path string)) {
	defer value.SetZero()
	switch {
	case value.Type() == reflect.TypeFor[time.Time]():
		value.Set(reflect.ValueOf(time.Unix(1, 0)))
	case value.Kind() == reflect.Struct:
		for i := range value.NumField() {
			eachFieldSet(value.Field(i), path+"."+value.Type().Field(i).Name, check)
		}
		return
	case value.Kind() == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
	case value.Kind() == reflect.String:
		value.SetString("x")
	case value.Kind() == reflect.Bool:
		value.SetBool(true)
	default:
		value.SetInt(1)
	}
	check(path)
}

func TestEveryFieldIsKeptAndCountsAsAChange(t *testing.T) {
	var record Record
	fields := 0
	eachFieldSet(reflect.ValueOf(&record).Elem(), "Record", func(path string) {
		fields++
		inv := InMemory()
		inv.Update(object.ID{}, func(*Record) {})
		set := func(r *Record) { *r = record }
		first, second := inv.Update(record.ID, set), inv.Update(record.ID, set)
		if got, _ := inv.Get(record.ID); !first || second || !reflect.DeepEqual(got, record) {
			t.Errorf("%s: changed %t and then %t, to %+v", path, first, second, got)
		}
	})
	if fields < 30 {
		t.Errorf("only %d fields were tried", fields)
	}
}

func TestTransactionKeepsWhatACorrectionChangesMeanwhile(t *testing.T) {
	inv := InMemory()
	touched, untouched := object.ID{Kind: "ConfigMap", Name: "a"}, object.ID{Kind: "ConfigMap", Name: "b"}
	err := inv.Transact(t.Context(), func(draft *Draft) error {
		for _, id := range []object.ID{touched, untouched} {
			draft.Update(id, func(r *Record) { r.Deploying = true })
			draft.Update(id, func(r *Record) { r.Protected = true })
		}
		inv.Update(touched, func(r *Record) { r.State = "corrected" })
		return nil
	})
	for id, state := range map[object.ID]string{touched: "corrected", untouched: ""} {
		want := Record{ID: id, Applied: Applied{State: state}, Deploying: true, Protected: true}
		if got, _ := inv.Get(id); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%v, %+v", err, got)
		}
	}
}
