package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/storetest"
	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/internal/testkit/proxy"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestEveryRequestIsRepeatedAfterATransientFailure(t *testing.T) {
	for _, status := range []int{408, 429, 500, 502, 503, 504, 0} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			h, key := newHandler(t, HandlerConfig{LeaseTTL: time.Hour}), keyOf("k")
			var requests atomic.Int32
			c := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
				switch {
				case requests.Add(1)%3 == 0:
					h.ServeHTTP(w, r)
				case status == 0:
					panic(http.ErrAbortHandler)
				default:
					w.WriteHeader(status)
				}
			}).URL, writerToken)

			unlock, err := c.Lock(t.Context(), key)
			require.NoError(t, err)
			assert.NotEmpty(t, h.holderOf(t, key))
			require.NoError(t, c.Put(t.Context(), key, []byte("cubin")))
			unlock()
			assert.Empty(t, h.holderOf(t, key))
			_, err = c.Get(t.Context(), key)
			assert.NoError(t, err)
		})
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	t.Parallel()
	h := newHandler(t, HandlerConfig{})
	var refusedAt atomic.Pointer[time.Time]
	c := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		if refusedAt.CompareAndSwap(nil, new(time.Now())) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		assert.GreaterOrEqual(t, time.Since(*refusedAt.Load()), time.Second)
		h.ServeHTTP(w, r)
	}).URL, writerToken)
	assert.NoError(t, c.Put(t.Context(), keyOf("k"), nil))

	for text, want := range map[string]time.Duration{
		"120": 2 * time.Minute, "Mon, 01 Jan 2001 00:00:07 GMT": 7 * time.Second, "999999999": time.Hour,
		"Sun, 31 Dec 2000 00:00:00 GMT": 0, "-1": 0, "soon": 0, "": 0,
	} {
		r := reply{header: http.Header{"Retry-After": {text}, "Date": {"Mon, 01 Jan 2001 00:00:00 GMT"}}}
		assert.Equal(t, want, r.retryAfter(), text)
	}
}

func TestAPauseThatIsTooLongIsAnOutageOfUploadsAlone(t *testing.T) {
	for pause, limit := range map[string]time.Duration{"600": time.Hour, "5": 4 * time.Second} {
		var uploads atomic.Int32
		c := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				w.WriteHeader(http.StatusNotFound)
				return
			}
			uploads.Add(1)
			w.Header().Set("Retry-After", pause)
			w.WriteHeader(http.StatusTooManyRequests)
		}).URL, writerToken)
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		for range 3 {
			assert.ErrorContains(t, c.Put(ctx, keyOf("k"), nil), "429")
		}
		assert.EqualValues(t, 1, uploads.Load())
		_, err := c.Get(ctx, keyOf("k"))
		assert.ErrorIs(t, err, cache.ErrNotFound)
		cancel()
	}
}

func TestLeasesThatWereRefusedAreAskedForAgainLater(t *testing.T) {
	for status, attempts := range map[int]int{http.StatusBadGateway: backoff.Attempts, http.StatusMethodNotAllowed: 1} {
		h, key := newHandler(t, HandlerConfig{}), keyOf("k")
		var requests atomic.Int32
		c := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			if int(requests.Add(1)) <= attempts {
				w.WriteHeader(status)
			} else {
				h.ServeHTTP(w, r)
			}
		}).URL, writerToken)
		for range 2 {
			_, err := c.Lock(t.Context(), key)
			require.NoError(t, err)
		}
		require.EqualValues(t, attempts, requests.Load())

		c.leaseOutage.Load().until = time.Now()
		unlock, err := c.Lock(t.Context(), key)
		require.NoError(t, err)
		assert.NotEmpty(t, h.holderOf(t, key))
		unlock()
	}
}

func TestAStoreThatIsDownBehindTheServerIsNeitherAMissNorAnOutage(t *testing.T) {
	var requests atomic.Int32
	s := newServer(t, HandlerConfig{Store: failingStore{syscall.EHOSTDOWN}, Observe: func(string, int, int) { requests.Add(1) }})
	c := newClient(t, s.URL, writerToken)
	for range 3 {
		_, err := c.Get(t.Context(), keyOf("k"))
		assert.ErrorContains(t, err, "the store behind it")
		assert.ErrorContains(t, c.Put(t.Context(), keyOf("k"), nil), "the store behind it")
	}
	s.Close()
	assert.EqualValues(t, 6, requests.Load())
}

func TestASlowStoreBehindTheServerIsAskedAgainAndIsNoOutage(t *testing.T) {
	var requests atomic.Int32
	slow := failingStore{errors.Join(syscall.EHOSTDOWN, syscall.EINPROGRESS)}
	s := newServer(t, HandlerConfig{Store: slow, Observe: func(string, int, int) { requests.Add(1) }})
	c := newClient(t, s.URL, writerToken)
	for range 2 {
		_, err := c.Get(t.Context(), keyOf("k"))
		assert.ErrorContains(t, err, "the store behind it")
	}
	s.Close()
	assert.EqualValues(t, 2*backoff.Attempts, requests.Load())
}

func TestStalledUploadsAndLeasesCostNoHits(t *testing.T) {
	t.Parallel()
	var stalls atomic.Int32
	c := newClient(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = w.Write(cache.Seal(keyOf("k"), nil))
			return
		}
		stalls.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}).URL, writerToken)
	for range 2 {
		var calls sync.WaitGroup
		calls.Go(func() { assert.ErrorContains(t, c.Put(t.Context(), keyOf("k"), nil), "made no progress") })
		calls.Go(func() { _, _ = c.Lock(t.Context(), keyOf("k")) })
		calls.Wait()
		_, err := c.Get(t.Context(), keyOf("k"))
		require.NoError(t, err)
	}
	assert.EqualValues(t, 2, stalls.Load())
}

// In the long form this takes longer each way than a Tier gives a store that says nothing.
func TestALargeRecordCrossesASlowLink(t *testing.T) {
	t.Parallel()
	data := storetest.Data("k", 2<<20)
	if testenv.Long() {
		data = storetest.Data("k", 10<<20)
	}
	link := proxy.Slow(t, newServer(t, HandlerConfig{}).Listener.Addr().String(), 512<<10)
	tier := cache.NewTier("remote", newClient(t, "http://"+link, writerToken), nil)
	require.NoError(t, tier.Put(t.Context(), keyOf("k"), data))
	got, err := tier.Get(t.Context(), keyOf("k"))
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, got))
}

func TestNearlyAllRecordsHitThroughAProxyThatFailsOneRequestInTen(t *testing.T) {
	t.Parallel()
	records := 400
	if testenv.Long() {
		records = 10_000
	}
	s := newServer(t, HandlerConfig{})
	flaky := serve(t, proxy.Flaky(proxy.To(t, s.URL)).ServeHTTP)
	var hits atomic.Int32
	var jobs sync.WaitGroup
	for job := range records / 4 {
		if job%8 == 0 {
			jobs.Wait()
		}
		jobs.Go(func() {
			c := newClient(t, flaky.URL, writerToken)
			defer c.Close()
			tier := cache.NewTier("remote", c, nil)
			for i := range 4 {
				name := fmt.Sprint(job, "/", i)
				assert.NoError(t, tier.Put(t.Context(), keyOf(name), storetest.Data(name, 5000)))
				if got, err := tier.Get(t.Context(), keyOf(name)); err == nil && assert.Equal(t, storetest.Data(name, 5000), got) {
					hits.Add(1)
				}
			}
		})
	}
	jobs.Wait()
	t.Logf("%d of %d records were stored and then hit", hits.Load(), records)
	assert.GreaterOrEqual(t, int(hits.Load()), records*99/100)
}
