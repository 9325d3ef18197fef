package inventory

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/object"
)

const (
	// FormatVersion is the newest format that this trueup reads, and the one that it writes.
	FormatVersion = 1
	// maxDecoded bounds what a damaged or hostile Secret can make trueup read: room for 500,000 objects.
	maxDecoded = 256 << 20
)

// contents is an inventory at one moment.
type contents struct {
	Revisions
	account
	pinning
	records records
	// packedRecords is the compressed form of records. It is nil unless this process has stored them.
	packedRecords []byte
}

// account is what is kept of the set as a whole, besides its revisions. Its slices are replaced, and never changed.
type account struct {
	Delivery Delivery `json:"-"`
	History  []Deploy `json:"history,omitempty"`
	// Edits and Pauses have limits of their own, so that a fight cannot push a deploy out.
	Edits  []Edit      `json:"edits,omitempty"`
	Pauses []PauseSpan `json:"pauses,omitempty"`
	// HealthRules are those of the user that cover some object, so that status judges as the run did.
	HealthRules []health.Spec `json:"healthRules,omitempty"`
	// PausedUntil is the end of the whole set's pause, once a run has granted it.
	PausedUntil time.Time `json:"pausedUntil,omitzero"`
}

// summary is all of the stored document but its objects.
type summary struct {
	Version int `json:"version"`
	Revisions
	account
	pinning
	// Delivery is nil in the inventories of earlier releases.
	Delivery *Delivery `json:"delivery"`
}

type document struct {
	summary
	Objects []entry `json:"objects"`
}

// entry is a record with its identity.
type entry struct {
	id   object.ID
	kept *compact
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (e *entry) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	var record Record
	err := json.UnmarshalDecode(decoder, &record)
	e.id = record.ID
	e.kept = new(compactOf(record))
	return err
}

// zippers are reused, as each takes a megabyte, and a rollout stores the inventory three times for each hook.
var zippers = sync.Pool{New: func() any {
	zipper, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // The level is valid.
	return zipper
}}

// encode returns the document as two members of one gzip file. The objects are the second, so that a change of the
// history alone neither compresses nor sends them again.
func encode(c *contents) (packed Packed, err error) {
	if c.packedRecords == nil {
		if c.packedRecords, err = zip(c.records.encode); err != nil {
			return Packed{}, err
		}
	}
	packed.Objects = c.packedRecords
	packed.Summary, err = zip(c.encodeSummary)
	return packed, err
}

func zip(write func(io.Writer) error) ([]byte, error) {
	var packed bytes.Buffer
	zipper, _ := zippers.Get().(*gzip.Writer)
	defer zippers.Put(zipper)
	zipper.Reset(&packed)
	err := errors.Join(write(zipper), zipper.Close())
	return bytes.Clone(packed.Bytes()), err // The buffer may have twice the room.
}

// encodeSummary writes the document up to the value of its last key.
func (c *contents) encodeSummary(out io.Writer) error {
	head := summary{Version: FormatVersion, Revisions: c.Revisions, account: c.account, pinning: c.pinning, Delivery: &c.Delivery}
	text, err := json.Marshal(head, jsonv1.DefaultOptionsV1())
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, `%s,"objects":`, bytes.TrimSuffix(text, []byte("}")))
	return err
}

// encode writes the rest of the document.
func (r records) encode(out io.Writer) error {
	encoder := jsontext.NewEncoder(out, jsonv1.DefaultOptionsV1())
	if err := encoder.WriteToken(jsontext.BeginArray); err != nil {
		return err
	}
	ids := slices.AppendSeq(make([]object.ID, 0, len(r)), maps.Keys(r))
	slices.SortFunc(ids, object.Compare)
	var record Record
	for _, id := range ids {
		record, _ = r.get(id)
		if err := json.MarshalEncode(encoder, &record); err != nil {
			return err
		}
	}
	if err := encoder.WriteToken(jsontext.EndArray); err != nil {
		return err
	}
	_, err := io.WriteString(out, "}")
	return err
}

func decode(packed []byte) (contents, error) {
	unzipper, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return contents{}, err
	}
	// This reads to the end, which makes gzip check its checksum.
	var doc document
	if err := json.UnmarshalRead(io.LimitReader(unzipper, maxDecoded), &doc, object.Lenient); err != nil {
		return contents{}, err
	}
	if doc.Version != FormatVersion || doc.Objects == nil {
		return contents{}, fmt.Errorf("its content is not of format version %d", FormatVersion)
	}
	c := contents{Revisions: doc.Revisions, account: doc.account, pinning: doc.pinning, records: make(records, len(doc.Objects))}
	c.Delivery = *cmp.Or(doc.Delivery, new(deliveryOf(doc.Revisions)))
	for _, e := range doc.Objects {
		if e.id.Kind == "" || e.id.Name == "" {
			return contents{}, errors.New("an entry has no kind or name")
		}
		c.records[e.id] = e.kept
	}
	return c, nil
}
