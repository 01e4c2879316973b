package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/remote"
	"github.com/kernelc/kernelc/internal/testkit/stores"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

const restarted = "started the database's process again"

// signalWorker signals the server's database process, if it has one just now.
func (d *daemon) signalWorker(sig syscall.Signal) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", d.Process.Pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			if pid, err := strconv.Atoi(child); err == nil {
				_ = syscall.Kill(pid, sig)
			}
		}
	}
}

// dropAllocation frees what was allocated ahead in a file, as a copy-on-write file system in effect does.
func dropAllocation(t *testing.T, path string, from int64) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer f.Close()
	require.NoError(t, unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, 1<<30))
}

func TestADiskThatFillsAsBadgerBeginsAFileIsNoCrash(t *testing.T) {
	for name, fill := range map[string]func(testenv.Disk, testing.TB) func(){"Blocks": testenv.Disk.Fill, "Inodes": testenv.Disk.FillInodes} {
		t.Run(name, func(t *testing.T) {
			disk := testenv.SmallDisk(t, 32)
			d := start(t, filepath.Join(disk.Root, "cache"), "--max-size", "8MiB")
			c, large := d.client(t, d.token(t)), strings.Repeat("x", 600<<10)
			require.NoError(t, c.Put(t.Context(), keyOf("tiny"), []byte("tiny")))
			require.NoError(t, c.Put(t.Context(), keyOf("first"), []byte(large)))

			// This upload passes every check of the space, and completes a file of 1 MiB.
			d.signalWorker(syscall.SIGSTOP)
			before, refusal := disk.Free(t), make(chan error, 1)
			go func() { refusal <- c.Put(t.Context(), keyOf("second"), []byte(large)) }()
			require.Eventually(t, func() bool { return disk.Free(t) < before-500<<10 }, time.Minute, time.Millisecond)
			dropAllocation(t, filepath.Join(d.dir, "v1", "000001.vlog"), 620<<10)
			free := fill(disk, t)
			d.signalWorker(syscall.SIGCONT)
			assert.ErrorContains(t, <-refusal, "507")
			assert.True(t, holds(t, c, keyOf("first"), large))
			assert.True(t, holds(t, c, keyOf("tiny"), "tiny"))

			free()
			require.NoError(t, c.Put(t.Context(), keyOf("second"), []byte(large)))
			assert.True(t, holds(t, c, keyOf("first"), large))
			status, log := d.signal(syscall.SIGTERM)
			assert.Zero(t, status, log)
			assert.Contains(t, log, restarted)
			assert.NotContains(t, log, "goroutine")
		})
	}
}

// One server lives through all rounds. In some, its database is stopped while the
// disk is filled, so that the space goes at once, and at any point of Badger's work.
func TestARivalThatTakesTheDiskAtAnyMomentCostsOnlyUploads(t *testing.T) {
	rounds := 8
	if testenv.Long() {
		rounds = 600
	}
	disk := testenv.SmallDisk(t, 96)
	// The limit is never reached, but makes for small files that are often collected.
	dir, args := filepath.Join(disk.Root, "cache"), []string{"--max-size", "32MiB"}
	d := start(t, dir, args...)
	job := remote.Config{URL: d.url, Token: d.token(t)}
	c := d.client(t, job.Token)

	var (
		mu   sync.Mutex
		kept []cache.Key
		load sync.WaitGroup
	)
	acknowledged := func() []cache.Key {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clip(kept)
	}
	running, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	for writer := range 2 {
		load.Go(func() {
			for churn := make([]byte, 900<<10); running.Err() == nil; {
				// A client that has once met the stopped database would leave it alone for minutes.
				c, err := remote.New(job)
				if !assert.NoError(t, err) {
					return
				}
				if key := keyOf(fmt.Sprint(rand.Uint64())); c.Put(running, key, keptData(key)) == nil {
					mu.Lock()
					kept = append(kept, key)
					mu.Unlock()
				}
				if c.Put(running, keyOf(fmt.Sprint("churn", writer)), churn) != nil {
					time.Sleep(5 * time.Millisecond)
				}
				assert.NoError(t, c.Close())
			}
		})
	}
	load.Go(func() {
		for ; running.Err() == nil; time.Sleep(2 * time.Millisecond) {
			if keys := acknowledged(); len(keys) > 0 {
				key := keys[rand.N(len(keys))]
				got, err := c.Get(t.Context(), key)
				if !assert.NoError(t, err) || !assert.Equal(t, keptData(key), got) {
					return
				}
			}
		}
	})

	for round := range rounds {
		before := len(acknowledged())
		require.Eventually(t, func() bool { return len(acknowledged()) > before+2 }, 2*time.Minute, time.Millisecond, "uploads resume: %s", &d.log)
		time.Sleep(rand.N(100 * time.Millisecond))
		fill := disk.Fill
		if round%4 == 3 {
			fill = disk.FillInodes
		}
		if round%4 > 0 {
			d.signalWorker(syscall.SIGSTOP)
		}
		free := fill(t)
		d.signalWorker(syscall.SIGCONT)
		time.Sleep(rand.N(100 * time.Millisecond))
		require.Equal(t, "ok\n", d.page(t, http.DefaultClient, "/healthz"))
		free()
	}
	stop()
	load.Wait()
	requireKept(t, c, kept)
	status, log := d.signal(syscall.SIGTERM)
	require.Zero(t, status, log)
	d = start(t, dir, args...)
	requireKept(t, d.client(t, d.token(t)), kept)
	t.Logf("%d rounds: the database's process was started again %d times, and all %d acknowledged uploads were kept",
		rounds, strings.Count(log, restarted), len(kept))
}

func TestAStopAndAStartOnAFullDiskLoseNothing(t *testing.T) {
	for sig, want := range map[syscall.Signal]int{syscall.SIGTERM: 0, syscall.SIGKILL: -1} {
		disk := testenv.SmallDisk(t, 32)
		dir, args := filepath.Join(disk.Root, "cache"), []string{"--max-size", "8MiB"}
		d := start(t, dir, args...)
		c, key := d.client(t, d.token(t)), keyOf("first")
		require.NoError(t, c.Put(t.Context(), key, keptData(key)))
		free := disk.Fill(t)
		assert.ErrorContains(t, c.Put(t.Context(), keyOf("k"), nil), "507")
		status, log := d.signal(sig)
		require.Equal(t, want, status, log)

		freeRest := disk.Fill(t)
		status, log = refused(t, dir, args...)
		assert.Equal(t, exitFailure, status, log)
		assert.Equal(t, 1, strings.Count(log, "\n"), log)
		assert.Contains(t, log, "no space left")

		free()
		freeRest()
		d = start(t, dir, args...)
		requireKept(t, d.client(t, d.token(t)), []cache.Key{key})
	}
}

func TestADatabaseProcessThatIsKilledGoesUnnoticed(t *testing.T) {
	d := start(t, t.TempDir())
	c := d.client(t, d.token(t))
	var kept []cache.Key
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGKILL} {
		d.signalWorker(sig)
		requireKept(t, c, kept)
		key := keyOf(fmt.Sprint(len(kept)))
		require.NoError(t, c.Put(t.Context(), key, keptData(key)))
		kept = append(kept, key)
	}
	requireKept(t, c, kept)
	status, log := d.signal(syscall.SIGTERM)
	assert.Zero(t, status)
	assert.Equal(t, 2, strings.Count(log, restarted), log)
	assert.NotContains(t, log, "ERROR")
}

func TestAReplicaWithAFullDiskServesFromTheStore(t *testing.T) {
	disk, v := testenv.SmallDisk(t, 32), stores.StartValkey(t)
	d := newSite(t, &v.Server, v.URL).start(t, filepath.Join(disk.Root, "cache"), "--max-size", "8MiB")
	c, key := d.client(t, siteToken), keyOf("k")
	require.NoError(t, c.Put(t.Context(), key, []byte("old")))
	disk.Fill(t)
	require.NoError(t, c.Put(t.Context(), key, []byte("new")))
	assert.True(t, holds(t, c, key, "new"))
}
