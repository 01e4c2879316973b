package cache

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/lockfile"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestWaiterNamesALiveHolderAndOutwaitsIt(t *testing.T) {
	t.Parallel()
	var log journal
	path := t.TempDir()
	holder := start(t, role{Play: "lock", Config: DirConfig{Path: path}}).expect("holding")
	d := NewDir(DirConfig{Path: path, LockWait: 2 * time.Second, Logger: log.logger()})
	d.watchdog.timeout = time.Second // A long wait is not a hang.
	d.locks.WarnAfter = 3 * time.Second
	tier := NewTier("local", d, nil)

	_, err := tier.Lock(within(t, 5*time.Second), key(0))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	host, _ := os.Hostname()
	assert.Contains(t, log.String(), fmt.Sprintf(`level=WARN msg="waiting for another process" host=%s pid=%d`, host, holder.Process.Pid))
	assert.Equal(t, 1, log.warnings())

	holder.finish()
	unlock, err := tier.Lock(soon(t), key(0))
	require.NoError(t, err)
	unlock()
	assert.Empty(t, filesUnder(t, path))
}

// flocks are the ways in which file systems implement flock.
var flocks = map[string]func(fd, how int) error{
	"Working":        unix.Flock,
	"ENOLCK":         func(int, int) error { return unix.ENOLCK },
	"ENOSYS":         func(int, int) error { return unix.ENOSYS },
	"ExcludesNobody": func(int, int) error { return nil },
}

func TestDeadHolderIsReplacedWithoutWaiting(t *testing.T) {
	t.Parallel()
	for name, flock := range flocks {
		t.Run(name, func(t *testing.T) {
			d := newDir(t, DirConfig{LockWait: time.Hour})
			d.sys.Flock = flock
			// Not waited for, so it stays a zombie.
			start(t, role{Play: "lock", Config: d.cfg}).expect("holding").signal(syscall.SIGKILL)
			made, err := ensure(soon(t), d, key(0))
			require.NoError(t, err)
			assert.True(t, made)
			requireHit(t, d, 0)
			assert.Empty(t, filesUnder(t, d.work()))

			health, err := d.Probe(t.Context())
			require.NoError(t, err)
			assert.Equal(t, name == "Working", health.LockErr == nil, "%v", health.LockErr)
		})
	}
}

func TestFrozenHolderIsReplacedByOneOfItsWaiters(t *testing.T) {
	t.Parallel()
	d := newDir(t, DirConfig{LockWait: 2 * time.Second})
	frozen := start(t, role{Play: "lock", Config: d.cfg}).expect("holding")
	frozen.signal(syscall.SIGSTOP)

	var makers atomic.Int32
	var waiters sync.WaitGroup
	for range 8 {
		waiters.Go(func() {
			made, err := ensure(soon(t), d, key(0))
			if assert.NoError(t, err) && made {
				makers.Add(1)
			}
		})
	}
	waiters.Wait()
	assert.EqualValues(t, 1, makers.Load())

	// On waking, it must not release the lock that is now another's.
	unlock, err := d.Lock(soon(t), key(0))
	require.NoError(t, err)
	defer unlock()
	frozen.signal(syscall.SIGCONT)
	frozen.finish()
	assert.FileExists(t, d.lockPath(key(0).String()))
}

func TestSilenceOfAStoppedHolderCountsFromItsLastBeat(t *testing.T) {
	t.Parallel()
	d := newDir(t, DirConfig{LockWait: time.Hour})
	frozen := start(t, role{Play: "lock", Config: d.cfg}).expect("holding")
	frozen.signal(syscall.SIGSTOP)
	require.Eventually(t, lockfile.Process{Space: lockfile.Self().Space, PID: frozen.Process.Pid}.Stopped, 20*time.Second, time.Millisecond)

	path := d.lockPath(key(0).String())
	release, err := d.locks.Waiter(path).Try(t.Context())
	require.NoError(t, err)
	assert.Nil(t, release)
	backdate(t, path, time.Hour)
	release, err = d.locks.Waiter(path).Try(t.Context())
	require.NoError(t, err)
	require.NotNil(t, release)
	release()
}

func TestHolderOnAHostWithAnotherClockIsJudgedByItsBeats(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{-30 * time.Minute, 30 * time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			t.Parallel()
			var log journal
			d := newDir(t, DirConfig{Shared: true, LockWait: 2 * time.Second, Logger: log.logger()})
			// No such process lives here, which says nothing about the other host.
			holder := lockfile.Process{Space: 1, PID: 1<<22 - 1}
			path := testenv.WriteFile(t, d.lockPath(key(0).String()), string(lockfile.Text(holder, "node07", 1)))
			taken := make(chan error, 1)
			go func() {
				_, err := ensure(soon(t), d, key(0))
				taken <- err
			}()
			for range 60 {
				backdate(t, path, skew)
				time.Sleep(50 * time.Millisecond)
				require.Empty(t, taken)
			}
			require.NoError(t, <-taken)
			assert.Contains(t, log.String(), `no sign of life" host=node07`)
		})
	}
}

func TestJunkInALocksPlaceIsRemoved(t *testing.T) {
	t.Parallel()
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			d := newDir(t, DirConfig{LockWait: 100 * time.Millisecond})
			spoil(t, testenv.WriteFile(t, d.lockPath(key(0).String()), "not a lock"), damage)
			unlock, err := d.Lock(soon(t), key(0))
			require.NoError(t, err)
			unlock()
			assert.Empty(t, filesUnder(t, d.Path()))
		})
	}
}

func TestSlotsAreSharedWithOtherProcessesWhileTheyLive(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			cfg := DirConfig{Path: t.TempDir(), LockWait: 2 * time.Second}
			other := start(t, role{Play: "slot", Config: cfg, To: 2}).expect("holding")
			slots := NewSlots(SlotsConfig{Count: 2, Path: cfg.Path, LockWait: cfg.LockWait})
			first, err := slots.Acquire(soon(t))
			require.NoError(t, err)
			_, err = slots.Acquire(within(t, 300*time.Millisecond))
			require.ErrorIs(t, err, context.DeadlineExceeded)

			other.signal(sig)
			second, err := slots.Acquire(soon(t))
			require.NoError(t, err)
			first()
			second()
			second()
			assert.Empty(t, filesUnder(t, cfg.Path))
		})
	}
}

func TestAQueueForSlotsThatStopsMovingNamesAHolder(t *testing.T) {
	t.Parallel()
	cfg := SlotsConfig{Count: 1, Path: t.TempDir()}
	release, err := NewSlots(cfg).Acquire(soon(t))
	require.NoError(t, err)

	var log journal
	cfg.Logger = log.logger()
	waiter := NewSlots(cfg)
	waiter.locks.WarnAfter = 100 * time.Millisecond
	var waiting sync.WaitGroup
	waiting.Go(func() {
		if release, err := waiter.Acquire(soon(t)); assert.NoError(t, err) {
			release()
		}
	})
	assert.Eventually(t, func() bool { return log.warnings() == 1 }, 20*time.Second, time.Millisecond)
	release()
	waiting.Wait()
	assert.Contains(t, log.String(), fmt.Sprint("pid=", os.Getpid()))
}

// mostAtOnce returns how many of 24 jobs ran together.
func mostAtOnce(t *testing.T, slots func() *Slots) int {
	var mu sync.Mutex
	var running, most int
	add := func(n int) {
		mu.Lock()
		defer mu.Unlock()
		running += n
		most = max(most, running)
	}
	var jobs sync.WaitGroup
	for range 24 {
		jobs.Go(func() {
			if release, err := slots().Acquire(soon(t)); assert.NoError(t, err) {
				add(1)
				time.Sleep(50 * time.Millisecond)
				add(-1)
				release()
			}
		})
	}
	jobs.Wait()
	return most
}

func TestSlotsCapUnrelatedUsers(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "slots")
	assert.Equal(t, 3, mostAtOnce(t, func() *Slots { return NewSlots(SlotsConfig{Count: 3, Path: path}) }))
}

func TestSlotsWithoutADirectoryStillCapTheirProcess(t *testing.T) {
	t.Parallel()
	var log journal
	slots := NewSlots(SlotsConfig{Count: 3, Path: "/dev/null/slots", Logger: log.logger()})
	assert.Equal(t, 3, mostAtOnce(t, func() *Slots { return slots }))
	assert.Equal(t, 1, log.warnings())
}

func TestLongBatchDoesNotStarveAnotherProcess(t *testing.T) {
	t.Parallel()
	cfg := SlotsConfig{Count: 1, Path: t.TempDir()}
	batch := NewSlots(cfg)
	release, err := batch.Acquire(soon(t))
	require.NoError(t, err)

	var served atomic.Bool
	var single sync.WaitGroup
	single.Go(func() {
		if release, err := NewSlots(cfg).Acquire(soon(t)); assert.NoError(t, err) {
			served.Store(true)
			release()
		}
	})
	require.Eventually(t, func() bool { return len(filesUnder(t, cfg.Path)) == 2 }, 20*time.Second, time.Millisecond)
	release()
	release, err = batch.Acquire(soon(t))
	require.NoError(t, err)
	assert.True(t, served.Load())
	release()
	single.Wait()
}

func TestSlotCountFollowsCoresAndMemory(t *testing.T) {
	assert.Equal(t, 64, slotsFor(64, 512<<30, usualShare))
	assert.Equal(t, 8, slotsFor(64, 8<<30-200<<20, usualShare))
	assert.Equal(t, 1, slotsFor(64, 100<<20, usualShare))
	assert.Equal(t, 64, slotsFor(64, ^uint64(0), usualShare))

	root := t.TempDir()
	testenv.WriteFile(t, root+"/job/memory.max", "4000\n")
	testenv.WriteFile(t, root+"/job/step/memory.max", "max\n")
	testenv.WriteFile(t, root+"/memory/memory.limit_in_bytes", "3000\n")
	assert.EqualValues(t, 4000, groupMemory(root, "0::/job/step\n"))
	assert.EqualValues(t, 3000, groupMemory(root, "5:cpu:/job\n4:memory:/job\n"))

	count := NewSlots(SlotsConfig{Path: root}).Count()
	assert.True(t, 1 <= count && count <= machineCores(), "%d slots", count)
}
