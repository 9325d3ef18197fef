package sources

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5/plumbing"
	gitcache "github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
	"github.com/go-git/go-git/v5/plumbing/storer"
	"github.com/go-git/go-git/v5/storage/filesystem"
	"github.com/go-git/go-git/v5/storage/memory"

	"github.com/trueup-gitops/trueup/internal/tree"
)

const (
	// smallPack is the unpacked size up to which objects are kept in memory, which is several times faster.
	smallPack = 16 << 20
	// packAllowance is room for the trees and commits that come with the files.
	packAllowance = 1 << 20
	// minPackLimit leaves room for the files that .sourceignore lists, which a pack has too.
	minPackLimit   = 128 << 20
	maxPackObjects = 10 * tree.MaxFiles
)

// gitStore holds the objects of one download.
type gitStore struct {
	storer.Storer
	close func()
}

// download fetches the target's commit.
func (c *gitCheckout) download(ctx context.Context, remote *gitRemote, target gitTarget) (*gitStore, *object.Commit, error) {
	scratch, err := os.MkdirTemp(c.scratch, "store")
	if err != nil {
		return nil, nil, err
	}
	store := &gitStore{close: func() { _ = os.RemoveAll(scratch) }} // What stays goes with c.scratch.
	var commit *object.Commit
	if err = store.receive(ctx, remote, packRequest(remote.refs, target), scratch, max(c.maxSize, minPackLimit)); err == nil {
		commit, err = store.commit(target.commit)
	} else if target.name == "" && strings.Contains(err.Error(), "not our ref") {
		err = noCommit(target.commit)
	}
	if err != nil {
		store.close()
		return nil, nil, err
	}
	return store, commit, nil
}

// packRequest asks for the one commit without history. A server that hands out only the tips of its refs has to
// send all history for any other commit.
func packRequest(refs *packp.AdvRefs, target gitTarget) *packp.UploadPackRequest {
	request := packp.NewUploadPackRequestFromCapabilities(refs.Capabilities)
	if refs.Capabilities.Supports(capability.NoProgress) {
		_ = request.Capabilities.Set(capability.NoProgress) // It takes no argument, so it cannot fail.
	}
	want := plumbing.NewHash(target.commit)
	direct := target.name != "" || (plumbing.IsHash(target.commit) && refs.Capabilities.Supports(capability.AllowReachableSHA1InWant))
	for name, tip := range refs.References {
		if strings.HasPrefix(tip.String(), target.commit) {
			want, direct = tip, true
		} else if strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/tags/") {
			request.Wants = append(request.Wants, tip)
		}
	}
	if !direct {
		return request
	}
	request.Wants = []plumbing.Hash{want}
	if !target.tag.IsZero() {
		request.Wants[0] = target.tag
	}
	if refs.Capabilities.Supports(capability.Shallow) {
		request.Depth = packp.DepthCommits(1)
		_ = request.Capabilities.Set(capability.Shallow)
	}
	return request
}

func (s *gitStore) receive(ctx context.Context, remote *gitRemote, request *packp.UploadPackRequest, scratch string, maxSize int64) error {
	response, err := remote.session.UploadPack(ctx, request)
	if err != nil {
		return adviseGit(err)
	}
	defer response.Close()
	var stream io.Reader = response
	if request.Capabilities.Supports(capability.Sideband64k) {
		stream = sideband.NewDemuxer(sideband.Sideband64k, response)
	} else if request.Capabilities.Supports(capability.Sideband) {
		stream = sideband.NewDemuxer(sideband.Sideband, response)
	}
	pack, err := os.CreateTemp(scratch, "pack")
	if err != nil {
		return err
	}
	defer pack.Close()
	// The pack is measured as it arrives, since go-git inflates each object in memory.
	unpacked, err := measurePack(io.TeeReader(io.LimitReader(stream, 2*maxSize+packAllowance), pack), maxSize)
	if err != nil {
		return err
	}
	if _, err := pack.Seek(0, io.SeekStart); err != nil {
		return err
	}
	s.Storer = memory.NewStorage()
	if unpacked > smallPack {
		onDisk := filesystem.NewStorageWithOptions(osfs.New(scratch), gitcache.NewObjectLRU(smallPack),
			filesystem.Options{KeepDescriptors: true, LargeObjectThreshold: 1 << 20})
		remove := s.close
		s.Storer, s.close = onDisk, func() { _ = onDisk.Close(); remove() }
	}
	return packfile.UpdateObjectStorage(s.Storer, pack)
}

// measurePack reads a pack to its end and returns the size of its objects, or fails as soon as they are too large.
func measurePack(pack io.Reader, maxSize int64) (int64, error) {
	scanner := packfile.NewScanner(pack)
	_, count, err := scanner.Header()
	if err != nil {
		return 0, err
	}
	if count > maxPackObjects {
		return 0, fmt.Errorf("the source has more than %d files; deploy from a smaller one", tree.MaxFiles)
	}
	var total int64
	spend := func(size int64) error {
		total += size
		if size < 0 || total < 0 || total-packAllowance-maxSize/4 > maxSize {
			return tree.TooLarge(maxSize)
		}
		return nil
	}
	for range count {
		header, err := scanner.NextObjectHeader()
		if err != nil {
			return 0, err
		}
		if err := spend(header.Length); err != nil {
			return 0, err
		}
		var start deltaStart
		if _, _, err := scanner.NextObject(&start); err != nil {
			return 0, err
		}
		if header.Type.IsDelta() {
			if err := spend(start.resultSize() - min(header.Length, start.resultSize())); err != nil {
				return 0, err
			}
		}
	}
	_, err = scanner.Checksum()
	return total, err
}

// deltaStart keeps the first bytes of an object. In a delta they state the sizes of its base and its result.
type deltaStart []byte

func (d *deltaStart) Write(data []byte) (int, error) {
	*d = append(*d, data[:min(len(data), 2*binary.MaxVarintLen64-len(*d))]...)
	return len(data), nil
}

func (d *deltaStart) resultSize() int64 {
	_, n := binary.Uvarint(*d)
	size, _ := binary.Uvarint((*d)[max(n, 0):])
	return int64(min(size, 1<<62))
}

// commit finds a commit by its hash, which may be abbreviated.
func (s *gitStore) commit(hash string) (*object.Commit, error) {
	if plumbing.IsHash(hash) {
		commit, err := object.GetCommit(s, plumbing.NewHash(hash))
		if errors.Is(err, plumbing.ErrObjectNotFound) {
			return nil, noCommit(hash)
		}
		return commit, err
	}
	all, err := s.IterEncodedObjects(plumbing.CommitObject)
	if err != nil {
		return nil, err
	}
	var found *object.Commit
	err = object.NewCommitIter(s, all).ForEach(func(commit *object.Commit) error {
		if strings.HasPrefix(commit.Hash.String(), hash) {
			if found != nil {
				return fmt.Errorf("several commits start with %s; give more digits in --ref", hash)
			}
			found = commit
		}
		return nil
	})
	if err == nil && found == nil {
		err = noCommit(hash)
	}
	return found, err
}

func noCommit(hash string) error { return fmt.Errorf("it has no branch, tag or commit %s", hash) }
