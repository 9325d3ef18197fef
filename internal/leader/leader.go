// Package leader lets one replica work at a time, by a Lease.
package leader

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/trueup-gitops/trueup/internal/cluster"
)

const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = time.Second
)

// Election is the contest for one Lease.
type Election struct {
	Cluster         *cluster.Client
	Namespace, Name string
	Log             *zap.Logger
	// Standby is called when another replica is seen to lead.
	Standby func()
	// Lead works until ctx ends. client refuses to write once the Lease may be another's.
	Lead func(ctx context.Context, client *cluster.Client)
}

// Run takes part until ctx ends. After losing the Lease it stands by again.
func (e Election) Run(ctx context.Context) error {
	config, connection := e.Cluster.Connection()
	leases, err := coordination.NewForConfigAndClient(config, connection)
	if err != nil {
		return err
	}
	host, _ := os.Hostname()
	for ctx.Err() == nil {
		lock := &timedLock{log: e.Log, Interface: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: e.Name}, Client: leases,
			LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.String(8)},
		}}
		if err := e.term(ctx, lock); err != nil {
			return err
		}
	}
	return nil
}

func (e Election) term(ctx context.Context, lock *timedLock) error {
	client, err := e.Cluster.WritingWhile(lock.held)
	if err != nil {
		return err
	}
	// The election outlives ctx, so that the Lease is released only after the work has stopped.
	electing, resign := context.WithCancel(context.WithoutCancel(ctx))
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() {},
			OnNewLeader: func(identity string) {
				if identity != lock.Identity() && identity != "" {
					e.Log.Info("standing by", zap.String("leader", identity))
					e.Standby()
				}
			},
		},
	})
	var running sync.WaitGroup
	defer running.Wait()
	defer resign()
	if err != nil {
		return err
	}
	running.Go(func() { elector.Run(electing) })
	select {
	case <-ctx.Done():
	case leading := <-elected:
		working, stop := context.WithCancel(leading)
		defer stop()
		defer context.AfterFunc(ctx, stop)()
		running.Go(func() { e.watch(working, lock, stop) })
		e.Log.Info("leading", zap.String("lease", e.Namespace+"/"+e.Name))
		e.Lead(working, client)
		if ctx.Err() == nil {
			e.Log.Warn("lost the Lease; stopped writing")
		}
	}
	return nil
}

// watch ends the term as soon as the Lease names another holder. client-go would go on until its renew deadline.
func (e Election) watch(ctx context.Context, lock *timedLock, stop func()) {
	lease := cluster.Resource{GVK: schema.GroupVersionKind{Group: "coordination.k8s.io", Version: "v1", Kind: "Lease"}, Plural: "leases"}
	e.Cluster.Follow(ctx, cluster.Query{Ref: cluster.Ref{Resource: lease, Namespace: e.Namespace, Name: e.Name}}, cluster.Follower{
		Live: func(error) {},
		Changed: func(u *unstructured.Unstructured, deleted bool) {
			if holder, _, _ := unstructured.NestedString(u.Object, "spec", "holderIdentity"); deleted || holder != lock.Identity() {
				lock.lost.Store(true)
				stop()
			}
		},
	})
}

// timedLock notes when the Lease was last renewed, so that a process that was frozen knows that it may have lost it.
type timedLock struct {
	resourcelock.Interface
	log     *zap.Logger
	renewed atomic.Pointer[time.Time]
	lost    atomic.Bool
	failing atomic.Bool
}

// errNotLeader counts as cancellation, so that the request is not tried again.
var errNotLeader = errors.Join(errors.New("this replica no longer holds the Lease"), context.Canceled)

func (l *timedLock) held() error {
	if renewed := l.renewed.Load(); renewed == nil || l.lost.Load() || time.Since(*renewed) > renewDeadline {
		return errNotLeader
	}
	return nil
}

func (l *timedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if !apierrors.IsNotFound(err) {
		l.report(ctx, err)
	}
	return record, raw, err
}

func (l *timedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Create)
}

func (l *timedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Update)
}

func (l *timedLock) write(
	ctx context.Context, record resourcelock.LeaderElectionRecord, send func(context.Context, resourcelock.LeaderElectionRecord) error,
) error {
	if l.lost.Load() {
		return errNotLeader // Not even to release it, which would unseat the new holder.
	}
	began := time.Now()
	err := send(ctx, record)
	if err == nil {
		l.renewed.Store(&began)
	}
	l.report(ctx, err)
	return err
}

// report logs the first of a row of failures. Losing a race for the Lease is none.
func (l *timedLock) report(ctx context.Context, err error) {
	failed := err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err)
	if wasFailing := l.failing.Swap(failed); failed && !wasFailing {
		l.log.Error("cannot use the Lease "+l.Describe(), zap.Error(err))
	}
}
