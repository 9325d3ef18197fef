package object

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

func randomText(random *rand.Rand) string {
	letters := []rune("aZ0 \"\\/<>&'\x00\b\f\n\r\t\x1f\x7f\u0080é\u2028\u2029\ue000\ufffd\uffff😀")
	text := make([]rune, random.IntN(5))
	for i := range text {
		text[i] = letters[random.IntN(len(letters))]
	}
	return string(text)
}

func randomValue(random *rand.Rand, depth int) any {
	switch kind := random.IntN(8); {
	case kind == 0:
		return []any{nil, true, false, math.Copysign(0, -1), 1e21, 1e-7, int64(math.MinInt64), uint64(math.MaxUint64)}[random.IntN(8)]
	case kind == 1:
		return random.Int64() >> random.IntN(64)
	case kind == 2:
		return random.NormFloat64() * math.Pow10(random.IntN(60)-30)
	case kind == 3 || depth == 0:
		return randomText(random)
	case kind == 4:
		items := make([]any, random.IntN(4))
		for i := range items {
			items[i] = randomValue(random, depth-1)
		}
		return items
	}
	fields := map[string]any{}
	for range random.IntN(5) {
		fields[randomText(random)] = randomValue(random, depth-1)
	}
	return fields
}

// Inventories store digests of what earlier releases decoded with Kubernetes' decoder, and encoded with encoding/json.
func agreeWithEarlierReleases(t *testing.T, data []byte) {
	t.Helper()
	var want map[string]any
	wantErr := utiljson.Unmarshal(data, &want)
	got, err := Decode(data)
	if (err != nil) != (wantErr != nil) {
		t.Fatalf("%q: Decode says %v, and Kubernetes %v", data, err, wantErr)
	}
	if err != nil {
		return
	}
	if !reflect.DeepEqual(got.Object, want) {
		t.Fatalf("%q: got %#v, want %#v", data, got.Object, want)
	}
	if encoded := Encode(got.Object); !bytes.Equal(encoded, JSON(want)) || DigestOfList(encoded, encoded) != Digest([]any{want, want}) {
		t.Fatalf("%q: got %s, want %s", data, encoded, JSON(want))
	}
}

func TestDecodeAndEncodeAgreeWithEarlierReleases(t *testing.T) {
	for _, text := range []string{
		"", "null", "[]", "1", `"a"`, "{", "{} {}", "{}x", " {} \n", `{"a":1,"a":2}`, `{"a":[1,}`, `{"a":[`, `{"a":1.0,"b":1e2,"c":-0,"d":-0.0}`,
		`{"a":1e999}`, `{"a":9223372036854775808}`, `{"a":"\ud800"}`, "{\"\xff\":\"\xc3\"}", `{"a":[],"b":{},"c":[null]}`,
	} {
		agreeWithEarlierReleases(t, []byte(text))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		data, err := json.Marshal(map[string]any{"a": randomValue(random, 4)})
		if err != nil {
			t.Fatal(err)
		}
		agreeWithEarlierReleases(t, data)
		data[random.IntN(len(data))] = byte(random.IntN(256))
		agreeWithEarlierReleases(t, data)
	}
}
