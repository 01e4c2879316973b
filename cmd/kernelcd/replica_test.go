package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/remote"
	"github.com/kernelc/kernelc/internal/base/handover"
	"github.com/kernelc/kernelc/internal/testkit/proxy"
	"github.com/kernelc/kernelc/internal/testkit/stores"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

const siteToken = "site-token"

// A site is a store, and what it takes to start replicas of it.
type site struct {
	store *stores.Server
	args  []string
}

func newSite(t *testing.T, store *stores.Server, url string) site {
	tokens := testenv.WriteFile(t, filepath.Join(t.TempDir(), "tokens"), siteToken)
	return site{store, []string{"--store", url, "--token-file", tokens}}
}

func (s site) start(t *testing.T, dir string, args ...string) *daemon {
	t.Helper()
	return start(t, dir, append(args, s.args...)...)
}

func TestReplicas(t *testing.T) {
	for name, open := range map[string]func(*testing.T) site{
		"Redis": func(t *testing.T) site {
			v := stores.StartValkey(t, "--appendonly", "yes")
			t.Setenv("REDISCLI_AUTH", stores.Password)
			return newSite(t, &v.Server, "redis://"+v.Addr)
		},
		"S3": func(t *testing.T) site {
			m := stores.StartMinIO(t)
			for _, variable := range stores.AWSEnv(m.Endpoint) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			return newSite(t, &m.Server, "s3://"+stores.Bucket+"/site")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t)
			t.Run("ManyClientsThatMissOneKeyCompileOnce", s.compileOnce)
			t.Run("ALeaseOutlivesItsReplica", s.leaseOutlivesReplica)
			t.Run("AReplacedRecordIsNotServedForEver", s.replacedRecord)
			t.Run("ADirectoryFromBeforeTheStoreIsStillServed", s.oldDirectory)
			t.Run("PutIfAbsentReplacesNothing", s.putIfAbsent)
			t.Run("WhileTheStoreIsDownCopiesAreServedAndUploadsRefused", s.storeDown)
		})
	}
}

func (s site) compileOnce(t *testing.T) {
	clients, key := 30, keyOf("once")
	if testenv.Long() {
		clients = 200
	}
	var (
		jobs                    sync.WaitGroup
		askers                  sync.Map
		asking, compiles, turns atomic.Int32
	)
	replicas := proxy.To(t, s.start(t, t.TempDir()).url, s.start(t, t.TempDir()).url, s.start(t, t.TempDir()).url)
	balancer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		holder := r.Header.Get("Kernelc-Holder")
		r.Header.Set("Kernelc-Process", "1@"+holder) // as if each client were a process
		replicas.ServeHTTP(w, r)
		if r.Method == http.MethodDelete {
			turns.Add(1)
		} else if _, again := askers.LoadOrStore(holder, nil); holder != "" && !again {
			asking.Add(1)
		}
	}))
	defer balancer.Close()

	var stored time.Time
	for range clients {
		c := (&daemon{url: balancer.URL}).client(t, siteToken)
		jobs.Go(func() {
			_, err := c.Get(t.Context(), key)
			assert.ErrorIs(t, err, cache.ErrNotFound)
			wait, _ := handover.Observe(t.Context()) // as a compiler does
			unlock, err := c.Lock(wait, key)
			if !assert.NoError(t, err) {
				return
			}
			defer unlock()
			got, err := c.Get(t.Context(), key)
			if errors.Is(err, cache.ErrNotFound) {
				compiles.Add(1)
				assert.Eventually(t, func() bool { return int(asking.Load()) == clients }, time.Minute, 10*time.Millisecond)
				got = dataOf(key, 50_000)
				err, stored = c.Put(t.Context(), key, got), time.Now()
			}
			assert.NoError(t, err)
			assert.True(t, bytes.Equal(dataOf(key, 50_000), got))
		})
	}
	jobs.Wait()
	t.Logf("%d clients, %d compile, %d took the lease; all had the record %v after its upload",
		clients, compiles.Load(), turns.Load(), time.Since(stored).Round(time.Millisecond))
	assert.EqualValues(t, 1, compiles.Load())
}

func (s site) leaseOutlivesReplica(t *testing.T) {
	key := keyOf("lease")
	first, second := s.start(t, t.TempDir(), "--lease-ttl", "4s"), s.start(t, t.TempDir())
	unlock, err := first.client(t, siteToken).Lock(t.Context(), key)
	require.NoError(t, err)
	defer unlock()
	first.signal(syscall.SIGKILL)

	waiter := second.client(t, siteToken)
	brief, cancel := context.WithTimeout(t.Context(), 700*time.Millisecond)
	defer cancel()
	_, err = waiter.Lock(brief, key)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	// Its holder can no longer renew it. The limit is below the waiter's LockWait.
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	release, err := waiter.Lock(ctx, key)
	require.NoError(t, err)
	release()
}

func holds(t *testing.T, c *remote.Client, key cache.Key, want string) bool {
	got, err := c.Get(t.Context(), key)
	return err == nil && string(got) == want
}

func (s site) replacedRecord(t *testing.T) {
	key := keyOf("replaced")
	writer := s.start(t, t.TempDir()).client(t, siteToken)
	replica := s.start(t, t.TempDir(), "--refresh", "100ms")
	reader := replica.client(t, siteToken)
	require.NoError(t, writer.Put(t.Context(), key, []byte("old")))
	require.True(t, holds(t, reader, key, "old"))
	require.NoError(t, writer.Put(t.Context(), key, []byte("new")))
	assert.True(t, holds(t, writer, key, "new"))
	assert.Eventually(t, func() bool { return holds(t, reader, key, "new") }, time.Minute, 20*time.Millisecond)
	assert.Contains(t, replica.page(t, http.DefaultClient, "/metrics"), "\nkernelcd_replaced_total 1\n")
}

func (s site) oldDirectory(t *testing.T) {
	alone, key := start(t, t.TempDir()), keyOf("from before")
	require.NoError(t, alone.client(t, alone.token(t)).Put(t.Context(), key, []byte("cubin")))
	alone.signal(syscall.SIGTERM)

	c := s.start(t, alone.dir, "--refresh", "10ms").client(t, siteToken)
	assert.Never(t, func() bool { return !holds(t, c, key, "cubin") && t.Context().Err() == nil }, 300*time.Millisecond, 20*time.Millisecond)

	other := s.start(t, t.TempDir()).client(t, siteToken)
	assert.Eventually(t, func() bool { return holds(t, other, key, "cubin") }, time.Minute, 20*time.Millisecond, "it reaches the store")
}

func (s site) putIfAbsent(t *testing.T) {
	store, err := openShared(t.Context(), s.args[1])
	require.NoError(t, err)
	defer store.Close()
	for _, text := range []string{"first", "second"} {
		require.NoError(t, store.PutIfAbsent(t.Context(), keyOf("absent"), []byte(text)))
		got, err := store.Get(t.Context(), keyOf("absent"))
		require.NoError(t, err)
		assert.Equal(t, "first", string(got))
	}
}

func (d *daemon) awaitReadiness(t *testing.T, status int) {
	t.Helper()
	require.Eventually(t, func() bool {
		resp, err := http.Get(d.url + "/readyz")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == status
	}, time.Minute, 20*time.Millisecond)
}

func (s site) storeDown(t *testing.T) {
	d := s.start(t, t.TempDir(), "--log-level", "debug")
	c, kept, other := d.client(t, siteToken), keyOf("kept"), keyOf("other")
	require.NoError(t, c.Put(t.Context(), kept, []byte("cubin")))
	requireDown := func(d *daemon, c *remote.Client) {
		d.awaitReadiness(t, http.StatusServiceUnavailable)
		// The limit is below the time for which a replica would wait for the store.
		ctx, cancel := context.WithTimeout(t.Context(), 1900*time.Millisecond)
		defer cancel()
		assert.ErrorContains(t, c.Put(ctx, other, nil), "the store behind it")
		_, err := c.Get(t.Context(), other)
		assert.ErrorContains(t, err, "the store behind it")
		unlock, err := c.Lock(t.Context(), other)
		require.NoError(t, err)
		unlock()
		assert.True(t, holds(t, c, kept, "cubin"))
		assert.Equal(t, "ok\n", d.page(t, http.DefaultClient, "/healthz"))
		assert.Contains(t, d.page(t, http.DefaultClient, "/metrics"), "\nkernelcd_store_up 0\n")
	}

	thaw := s.store.Freeze()
	requireDown(d, c)
	thaw()
	d.awaitReadiness(t, http.StatusOK)

	s.store.Kill()
	requireDown(d, c)
	status, log := d.signal(syscall.SIGTERM)
	assert.Zero(t, status)
	assert.Contains(t, log, "the store is down")
	assert.Contains(t, log, "the store is back")
	assert.NotContains(t, log, "secret")

	d = s.start(t, d.dir)
	c = d.client(t, siteToken)
	requireDown(d, c)
	require.NoError(t, s.store.Start())
	d.awaitReadiness(t, http.StatusOK)
	assert.NoError(t, c.Put(t.Context(), other, nil))
	metrics := d.page(t, http.DefaultClient, "/metrics")
	assert.Contains(t, metrics, "\nkernelcd_store_up 1\n")
	assert.NotContains(t, metrics, "secret")
}

// Jobs use three replicas through a balancer. One replica in three comes back with an empty disk.
func TestKillsOfReplicasAndOfTheStoreLoseNothing(t *testing.T) {
	kills := 10
	if testenv.Long() {
		kills = 200
	}
	v := stores.StartValkey(t, "--appendonly", "yes", "--appendfsync", "always")
	s := newSite(t, &v.Server, v.URL)
	var replicas []*daemon
	var urls []string
	startAt := func(dir, addr string) *daemon {
		return s.start(t, dir, "--listen", addr, "--lease-ttl", "1s", "--refresh", "100ms", "--max-size", "64MiB")
	}
	for i := range 3 {
		replicas = append(replicas, startAt(t.TempDir(), stores.FreeAddr()))
		urls = append(urls, replicas[i].url)
	}
	balancer := httptest.NewServer(proxy.To(t, urls...))
	defer balancer.Close()

	var load workload
	running, stop := context.WithCancel(t.Context())
	var jobs sync.WaitGroup
	defer jobs.Wait()
	defer stop()
	for range 6 {
		jobs.Go(func() {
			for running.Err() == nil {
				load.job(t, balancer.URL)
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	for kill := range kills {
		time.Sleep(rand.N(300 * time.Millisecond))
		i := rand.N(len(replicas))
		status, log := replicas[i].signal(syscall.SIGKILL)
		require.Equal(t, -1, status, log)
		require.NotContains(t, log, "secret")
		dir := replicas[i].dir
		if kill%3 == 0 {
			dir = t.TempDir()
		}
		replicas[i] = startAt(dir, strings.TrimPrefix(urls[i], "http://"))
		if kill%10 == 4 {
			v.Kill()
			time.Sleep(rand.N(500 * time.Millisecond))
			require.NoError(t, v.Start())
		}
	}
	stop()
	jobs.Wait()

	require.NotEmpty(t, load.acknowledged)
	requireKept(t, s.start(t, t.TempDir()).client(t, siteToken), load.acknowledged)
	t.Logf("%d kills of replicas and %d of the store: %d uploads acknowledged and kept, %d refused, %d reads right, %d failed; the slowest job took %v",
		kills, kills/10, len(load.acknowledged), load.refused, load.hits, load.unread, load.slowest.Round(time.Millisecond))
}

// A workload keeps the accounts of many jobs.
type workload struct {
	mu                    sync.Mutex
	acknowledged          []cache.Key
	refused, hits, unread int
	slowest               time.Duration
}

// job uploads a new record under one of a few leases, and reads an old one.
func (w *workload) job(t *testing.T, url string) {
	begin := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c, err := remote.New(remote.Config{URL: url, Token: siteToken})
	if !assert.NoError(t, err) {
		return
	}
	defer c.Close()

	key := keyOf(fmt.Sprint(rand.Uint64()))
	unlock, err := c.Lock(ctx, cache.Key{key[0] % 16})
	if err != nil {
		unlock = func() {}
	}
	uploadErr := c.Put(ctx, key, keptData(key))
	unlock()

	w.mu.Lock()
	if uploadErr == nil {
		w.acknowledged = append(w.acknowledged, key)
	} else {
		w.refused++
	}
	if len(w.acknowledged) == 0 {
		w.mu.Unlock()
		return
	}
	old := w.acknowledged[rand.N(len(w.acknowledged))]
	w.mu.Unlock()

	got, err := c.Get(ctx, old)
	assert.NoError(t, ctx.Err(), "a client was stuck")
	assert.NotErrorIs(t, err, cache.ErrNotFound, "an acknowledged upload was lost")
	assert.NotErrorIs(t, err, cache.ErrDamaged)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.slowest = max(w.slowest, time.Since(begin))
	if err != nil {
		w.unread++
		return
	}
	w.hits++
	assert.True(t, bytes.Equal(keptData(old), got), "a wrong byte")
}
