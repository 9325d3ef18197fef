package guarded

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

const (
	// maxSize leaves room below a ConfigMap's 1 MiB. Past it no objects are listed.
	maxSize = 512 << 10
	// retryAfter is when a record that could not be stored is tried again, unless it changes before.
	retryAfter = 5 * time.Minute
)

// Store keeps one daemon's record. It is not safe for concurrent use.
type Store struct {
	Cluster *cluster.Client
	// Namespace and Name are the daemon's. Lease is "" if it has none.
	Namespace, Name, Lease string

	// sets is what is stored or was last tried, and text the same as the ConfigMap has it.
	sets     map[string]Set
	text     string
	failedAt time.Time
}

func (s *Store) ref() cluster.Ref {
	return cluster.Ref{Resource: configMaps, Namespace: s.Namespace, Name: strings.TrimSuffix("trueup-status-"+s.Name, "-")}
}

// Load reads what an earlier process has stored, so that a restart writes nothing. Without that the record is written anew.
func (s *Store) Load(ctx context.Context) {
	s.sets = map[string]Set{}
	u, err := s.Cluster.Get(ctx, s.ref())
	if err != nil || u == nil {
		return
	}
	record, _ := Read(u)
	for _, set := range record.Sets {
		s.sets[set.Name] = set
	}
	s.text = object.StringAt(u, "data", dataKey)
}

// Last returns what was last saved of a set.
func (s *Store) Last(name string) (set Set, known bool) {
	set, known = s.sets[name]
	return set, known
}

// Save writes the record if it has changed.
func (s *Store) Save(ctx context.Context, sets []Set) error {
	slices.SortFunc(sets, func(a, b Set) int { return strings.Compare(a.Name, b.Name) })
	record := Record{Version: formatVersion, Lease: s.Lease, Sets: sets}
	text := string(object.JSON(record))
	if len(text) > maxSize {
		for i := range sets {
			sets[i].Attention = nil
			sets[i].Unready = nil
		}
		text = string(object.JSON(record))
	}
	nothingToSay := len(sets) == 0 && s.text == ""
	if nothingToSay || (text == s.text && (s.failedAt.IsZero() || time.Since(s.failedAt) < retryAfter)) {
		return nil
	}
	clear(s.sets)
	for _, set := range sets {
		s.sets[set.Name] = set
	}
	s.text = text
	s.failedAt = time.Time{}
	ref := s.ref()
	stored := &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: ref.Name, Namespace: ref.Namespace, Labels: map[string]string{label: s.Name}},
		Data:       map[string]string{dataKey: text},
	}
	if _, err := s.Cluster.Patch(ctx, ref, types.ApplyPatchType, stored, cluster.Write{Manager: "trueup-status"}); err != nil {
		s.failedAt = time.Now()
		return fmt.Errorf("cannot write ConfigMap %s/%s: %w", ref.Namespace, ref.Name, err)
	}
	return nil
}
