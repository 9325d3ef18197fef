package pin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

func (r Request) rollBack(set *Set, draft *inventory.Draft, order inventory.Order) error {
	pin, history, inForce := draft.Pin().At(order.Since), draft.History(), draft.Revisions()
	from := inForce.Rendering()
	if earlier := pin.Rollback; earlier.IsSet() && earlier.Failure == "" && r.To == "" {
		return fmt.Errorf("it is %s already; to go to another deploy, name that with --to", inventory.Pin{Rollback: earlier})
	} else if earlier.IsSet() {
		from = earlier.From
	}
	at, err := r.choose(history, inForce)
	if err != nil {
		return err
	}
	to := history[at]
	pin = inventory.Pin{Rollback: inventory.Rollback{Order: order, To: to.Rendering, From: from}, Freeze: pin.Freeze}
	draft.SetPin(pin, inventory.PinChange{Kind: inventory.RolledBack, Order: order, Revision: to.Rendering.Name()})
	set.Result = fmt.Sprintf("rolled back from %s to %s, which was deployed at %s", inForce.Rendering().Name(), to.Rendering.Name(), decide.Timestamp(to.Time))
	if r.DryRun {
		set.Result = "would be " + set.Result
	}
	if to.Health == inventory.NotReady {
		set.Warnings = append(set.Warnings, "that deploy did not become ready")
	}
	set.describeUndoing(history[at+1:], draft)
	return nil
}

// choose returns the index of the deploy to go to.
func (r Request) choose(history []inventory.Deploy, inForce inventory.Revisions) (int, error) {
	if r.To == "" {
		if at := decide.RollbackTarget(history, inForce); at >= 0 {
			return at, nil
		}
		return 0, errors.New("its history has no earlier deploy that differs and can be rendered again; revert the commit")
	}
	at := -1
	for i, deploy := range history {
		if !isNamed(deploy, r.To) {
			continue
		}
		if at >= 0 && history[at].Rendering.Name() != deploy.Rendering.Name() && decide.RollsBack(deploy, inForce) && decide.RollsBack(history[at], inForce) {
			return 0, fmt.Errorf("--to %s names both %s and %s; give more of the commit or digest", r.To, history[at].Rendering.Name(), deploy.Rendering.Name())
		}
		if at < 0 || decide.RollsBack(deploy, inForce) {
			at = i
		}
	}
	switch {
	case at < 0:
		return 0, fmt.Errorf("--to %s is no deploy in the set's history; trueup history NAME lists them", r.To)
	case history[at].Rendering.Recipe.Digest == "":
		return 0, fmt.Errorf("an earlier release of trueup has deployed %s, and kept no digest to check it by; revert to it in the source", r.To)
	case !decide.RollsBack(history[at], inForce):
		return 0, fmt.Errorf("the set has what %s deployed; to keep it there, run trueup freeze", r.To)
	}
	return at, nil
}

// isNamed takes a whole revision, a tag or version, or the start of a commit or digest, also in the short form that status prints.
func isNamed(deploy inventory.Deploy, name string) bool {
	const shortest = 4
	wantedTag, wantedHash := split(name)
	for _, revision := range []string{deploy.Revision, "sha1:" + deploy.Rendering.Commit, deploy.Rendering.Recipe.Listing} {
		tag, hash := split(revision)
		hasHash := len(wantedHash) >= shortest && strings.HasPrefix(hash, wantedHash)
		if revision == name || (tag == name && tag != "") || (hasHash && cmp.Or(wantedTag, tag) == tag) {
			return true
		}
	}
	return false
}

func split(revision string) (tag, hash string) {
	at := strings.LastIndex(revision, "@")
	hash = revision[at+1:]
	return revision[:max(at, 0)], hash[strings.Index(hash, ":")+1:]
}

// describeUndoing turns round what these deploys have changed.
func (s *Set) describeUndoing(deploys []inventory.Deploy, draft *inventory.Draft) {
	first, last := map[object.ID]inventory.Change{}, map[object.ID]inventory.Change{}
	formerImages, images := map[object.ID][]string{}, map[object.ID][]string{}
	var runs []string
	for _, deploy := range deploys {
		total := 0
		for _, count := range deploy.Objects {
			total += count
		}
		s.More = s.More || total > len(deploy.Changes)
		for _, change := range deploy.Changes {
			if change.IsRun() {
				runs = append(runs, change.String())
			}
			if _, known := first[change.ID]; !known {
				first[change.ID] = change
			}
			last[change.ID] = change
			formerImages[change.ID], images[change.ID] = follow(formerImages[change.ID], images[change.ID], change)
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(first), object.Compare) {
		record, _ := draft.Get(id)
		back := inventory.Change{ID: id, Action: "configured", FormerImages: images[id], Images: formerImages[id]}
		switch isNew, isGone := first[id].Action == "created", last[id].Action == "deleted"; {
		case first[id].Hook || object.RunsOnce(id.GroupKind()) || (isNew && isGone):
			continue
		case isGone:
			back = inventory.Change{ID: id, Action: "created"}
		case id.GroupKind() == object.CRD, isNew && decide.Spared(record) != "":
			back = inventory.Change{ID: id, Action: "kept"}
		case isNew:
			back = inventory.Change{ID: id, Action: "deleted"}
		}
		s.Changes = append(s.Changes, back)
	}
	if len(runs) > 0 {
		s.Warnings = append(s.Warnings, object.Few(slices.Compact(slices.Sorted(slices.Values(runs))))+
			" has run since; a rollback runs no hooks or Jobs, so if that was a migration, it is not undone")
	}
}

// follow returns the images that an object has lost and gained in all, after one more change.
func follow(lost, gained []string, change inventory.Change) (allLost, allGained []string) {
	without := func(images, others []string) []string {
		return list.Where(images, func(image string) bool { return !slices.Contains(others, image) })
	}
	return slices.Concat(without(lost, change.Images), without(change.FormerImages, gained)),
		slices.Concat(without(gained, change.FormerImages), without(change.Images, lost))
}
