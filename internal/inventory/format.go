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
}

// records are replaced, and never changed, so that the stored and the current inventory can share them.
type records map[object.ID]*Record

// get returns the zero record for that identity if there is none.
func (r records) get(id object.ID) (Record, bool) {
	if record := r[id]; record != nil {
		return *record, true
	}
	return Record{ID: id}, false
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

type document struct {
	Version int `json:"version"`
	Revisions
	account
	pinning
	// Delivery is nil in the inventories of earlier releases.
	Delivery *Delivery `json:"delivery"`
	Objects  []*Record `json:"objects"`
}

// zippers are reused, as each takes a megabyte, and a rollout stores the inventory three times for each hook.
var zippers = sync.Pool{New: func() any {
	zipper, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // The level is valid.
	return zipper
}}

func encode(c contents) ([]byte, error) {
	objects := slices.AppendSeq(make([]*Record, 0, len(c.records)), maps.Values(c.records))
	slices.SortFunc(objects, func(a, b *Record) int { return object.Compare(a.ID, b.ID) })
	var packed bytes.Buffer
	zipper, _ := zippers.Get().(*gzip.Writer)
	defer zippers.Put(zipper)
	zipper.Reset(&packed)
	doc := document{Version: FormatVersion, Revisions: c.Revisions, account: c.account, pinning: c.pinning, Delivery: &c.Delivery, Objects: objects}
	err := errors.Join(json.MarshalWrite(zipper, doc, jsonv1.DefaultOptionsV1()), zipper.Close())
	return packed.Bytes(), err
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
	for _, record := range doc.Objects {
		if record == nil || record.Kind == "" || record.Name == "" {
			return contents{}, errors.New("an entry has no kind or name")
		}
		c.records[record.ID] = record
	}
	return c, nil
}
