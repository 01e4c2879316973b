package remote

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/internal/base/transfer"
)

func TestNewRefusesBadSettingsWithoutQuotingSecrets(t *testing.T) {
	for _, cfg := range []Config{
		{URL: ""}, {URL: "localhost:7455"}, {URL: "ftp://localhost"}, {URL: "http://"}, {URL: "http://:80"},
		{URL: "http://u:secret@localhost:port"}, {URL: "http://localhost?token=secret"},
		{URL: "http://localhost", Token: "secret ro"}, {URL: "http://localhost", Token: "secret\nX: y"},
	} {
		_, err := New(cfg)
		require.Error(t, err, "%+v", cfg)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestTheWireFormatIsAsRecorded(t *testing.T) {
	h := newHandler(t, HandlerConfig{})
	var wire logText
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(&wire, "%s %s\n\tAuthorization: %s\n", r.Method, r.URL, r.Header.Get("Authorization"))
		if r.Header.Get("Kernelc-Holder") != "" {
			fmt.Fprint(&wire, "\tKernelc-Holder: *\n")
		}
		if strings.HasPrefix(r.Header.Get("Kernelc-Process"), fmt.Sprint(os.Getpid(), "@")) {
			fmt.Fprint(&wire, "\tKernelc-Process: PID@HOST\n")
		}
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		reply := httptest.NewRecorder()
		http.StripPrefix("/site", h).ServeHTTP(reply, r)
		fmt.Fprintf(&wire, "\tsent %q\n\tgot %d ttl=%q %q\n", body, reply.Code, reply.Header().Get("Kernelc-Lease-Ttl"), reply.Body)

		w.Header()[headerTTL] = reply.Header()[headerTTL]
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	})
	c, ctx, key := newClient(t, s.URL+"/site/", writerToken+"\n"), t.Context(), cache.Key([]byte("0123456789abcdef0123456789abcdef"))

	_, err := c.Get(ctx, key)
	require.ErrorIs(t, err, cache.ErrNotFound)
	require.NoError(t, c.Put(ctx, key, []byte("cubin")))
	_, err = c.Get(ctx, key)
	require.NoError(t, err)
	unlock, err := c.Lock(ctx, key)
	require.NoError(t, err)
	unlock()

	want, err := os.ReadFile("testdata/v1.golden")
	require.NoError(t, err)
	assert.Equal(t, string(want), wire.String())
}

// useAsAJobDoes asks a tier for many kernels, and returns its hits and its warnings.
func useAsAJobDoes(t *testing.T, c *Client) (hits int, warnings []string) {
	t.Helper()
	var log logText
	tier := cache.NewTier("remote", c, slog.New(slog.NewTextHandler(&log, nil)))
	for i := range 50 {
		key := keyOf(strconv.Itoa(i))
		if _, err := tier.Get(t.Context(), key); err == nil {
			hits++
			continue
		}
		unlock, err := tier.Lock(t.Context(), key)
		require.NoError(t, err)
		require.NoError(t, tier.Put(t.Context(), key, []byte("cubin")))
		unlock()
	}
	assert.NotContains(t, log.String(), "secret")
	return hits, strings.FieldsFunc(log.String(), func(r rune) bool { return r == '\n' })
}

func TestABrokenServerCostsOneCallAndOneWarning(t *testing.T) {
	for name, c := range map[string]struct {
		answer http.HandlerFunc
		want   string
	}{
		"frozen": {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "made no progress"},
		"dribbling": {func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				fmt.Fprint(w, "x")
				_ = http.NewResponseController(w).Flush()
				time.Sleep(10 * time.Millisecond)
			}
		}, "made no progress"},
		"crashing": {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "cannot reach"},
		"refusing": {func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, r.Header.Get("Authorization"), http.StatusUnauthorized)
		}, "KERNELC_REMOTE_TOKEN"},
		"failing":     {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }, "502 Bad Gateway"},
		"redirecting": {http.RedirectHandler("/elsewhere", http.StatusFound).ServeHTTP, "redirects"},
		"boundless":   {func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "1099511627776") }, "too long"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var requests atomic.Int32
			s := serve(t, func(w http.ResponseWriter, r *http.Request) {
				requests.Add(1)
				c.answer(w, r)
			})
			_, warnings := useAsAJobDoes(t, newClient(t, s.URL, writerToken))
			require.Len(t, warnings, 1)
			assert.Contains(t, warnings[0], c.want)
			attempts := 1
			if name == "crashing" || name == "failing" {
				attempts = backoff.Attempts
			}
			assert.EqualValues(t, attempts, requests.Load())
		})
	}
}

func TestAServerThatIsDownCostsOneWarningAndIsTriedAgainLater(t *testing.T) {
	s := newServer(t, HandlerConfig{})
	addr := s.Listener.Addr().String()
	s.Close()
	c := newClient(t, "http://user:secret@"+addr, writerToken)
	_, warnings := useAsAJobDoes(t, c)
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], "connection refused")

	*c.outage.Load() = outage{since: time.Now().Add(-time.Hour)}
	require.Error(t, c.Put(t.Context(), keyOf("k"), nil))
	assert.WithinDuration(t, time.Now().Add(maxOutage), c.outage.Load().until, time.Minute, "the longer it is down, the rarer it is tried, up to a limit")

	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	back := &httptest.Server{Listener: listener, Config: &http.Server{Handler: s.handler}}
	back.Start()
	defer back.Close()
	require.Error(t, c.Put(t.Context(), keyOf("k"), nil))
	c.outage.Load().until = time.Now()
	assert.NoError(t, c.Put(t.Context(), keyOf("k"), nil))
	assert.Nil(t, c.outage.Load())
}

func TestOnlyTheFirstProcessOfANodeWaitsLongForAFrozenServer(t *testing.T) {
	t.Parallel()
	var frozen atomic.Bool
	frozen.Store(true)
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if frozen.Load() {
			<-r.Context().Done()
		}
		w.WriteHeader(http.StatusNotFound)
	})
	notes := cache.NewDir(cache.DirConfig{Path: t.TempDir()}).Notes()
	process := func() *Client {
		c, err := New(Config{URL: s.URL, Notes: notes})
		require.NoError(t, err)
		return c
	}
	for _, patience := range []time.Duration{stallAfter, glance} {
		_, err := process().Get(t.Context(), keyOf("k"))
		assert.ErrorContains(t, err, fmt.Sprint("no progress for ", patience))
	}

	frozen.Store(false)
	assert.Eventually(t, func() bool {
		_, err := process().Get(t.Context(), keyOf("k"))
		return errors.Is(err, cache.ErrNotFound)
	}, time.Minute, time.Millisecond, "a server that is back is used before the note expires")
	assert.False(t, process().suspicion.stands(t.Context()))
}

func TestAServerThatFreezesUnderALeaseCostsOneWait(t *testing.T) {
	t.Parallel()
	h := newHandler(t, HandlerConfig{LeaseTTL: time.Hour})
	var requests atomic.Int32
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			h.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	c := newClient(t, s.URL, writerToken)
	unlock, err := c.Lock(t.Context(), keyOf("k"))
	require.NoError(t, err)
	assert.ErrorContains(t, c.Put(t.Context(), keyOf("k"), nil), "made no progress")
	unlock()
	assert.EqualValues(t, 2, requests.Load())
}

func TestASlowTransferIsNotTakenForAFrozenOne(t *testing.T) {
	t.Parallel()
	key := keyOf("k")
	sealed := bytes.NewReader(cache.Seal(key, make([]byte, 16*transfer.Stride)))
	s := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; _, err = io.CopyN(w, sealed, transfer.Stride) {
			time.Sleep(250 * time.Millisecond) // longer than a stall in all
		}
	})
	_, err := newClient(t, s.URL, writerToken).Get(t.Context(), key)
	assert.NoError(t, err)
}

func TestAReadOnlyTokenStillGetsHits(t *testing.T) {
	s := newServer(t, HandlerConfig{})
	require.NoError(t, s.store.Put(t.Context(), keyOf("49"), []byte("cubin")))
	hits, warnings := useAsAJobDoes(t, newClient(t, s.URL, readerToken))
	assert.Equal(t, 1, hits)
	assert.Len(t, warnings, 1)
}

func TestCloseWaitsForAnUploadUnderWay(t *testing.T) {
	h := newHandler(t, HandlerConfig{})
	arrived := make(chan struct{})
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		close(arrived)
		time.Sleep(100 * time.Millisecond)
		h.ServeHTTP(w, r)
	})
	c := newClient(t, s.URL, writerToken)
	failure := make(chan error)
	go func() { failure <- c.Put(t.Context(), keyOf("k"), []byte("cubin")) }()
	<-arrived
	require.NoError(t, c.Close())

	_, err := h.store.Get(t.Context(), keyOf("k"))
	assert.NoError(t, err)
	assert.NoError(t, <-failure)
}

func TestANewerRecordOnAPlainServerIsLeftAlone(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.MethodGet, r.Method)
		_, _ = io.WriteString(w, "KCRD\x02\x00\xfd\xff")
	})
	c := newClient(t, s.URL, writerToken)
	_, err := c.Get(t.Context(), keyOf("k"))
	require.ErrorIs(t, err, cache.ErrNewerFormat)
	assert.NoError(t, c.Put(t.Context(), keyOf("k"), nil))
}
