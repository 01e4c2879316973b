package remote

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
)

func TestEveryRequestNeedsAToken(t *testing.T) {
	s := newServer(t, HandlerConfig{})
	key := keyOf("k")
	sealed := cache.Seal(key, []byte("cubin"))
	require.Equal(t, 204, s.status(t, "PUT", recordPath(key), writerToken, sealed))

	for _, c := range []struct {
		method, path   string
		reader, writer int
	}{
		{"GET", recordPath(key), 200, 200},
		{"HEAD", recordPath(key), 200, 200},
		{"GET", recordPath(keyOf("absent")), 404, 404},
		{"PUT", recordPath(key), 403, 204},
		{"POST", leasePath(key), 403, 200},
		{"DELETE", leasePath(key), 403, 204},
		{"DELETE", recordPath(key), 405, 405},
		{"GET", "/v1/", 404, 404},
	} {
		for token, want := range map[string]int{
			"": 401, "wrong": 401, writerToken[1:]: 401, writerToken + "x": 401,
			readerToken: c.reader, writerToken: c.writer,
		} {
			assert.Equal(t, want, s.status(t, c.method, c.path, token, sealed), "%s %s with %q", c.method, c.path, token)
		}
	}
}

func TestAHandlerWithoutAUsableTokenIsRefused(t *testing.T) {
	store := newHandler(t, HandlerConfig{}).store
	for _, tokens := range [][]string{nil, {""}, {"two words"}} {
		_, err := NewHandler(HandlerConfig{Store: store, Tokens: tokens})
		assert.ErrorContains(t, err, "token", "%q", tokens)
	}
}

func TestATokenInBothListsOnlyReads(t *testing.T) {
	ring, err := newKeyring([]string{"t"}, []string{"t"})
	require.NoError(t, err)
	assert.Equal(t, readOnly, ring.check("bearer t"))
}

func TestTokensAreNeverLogged(t *testing.T) {
	var log logText
	s := newServer(t, HandlerConfig{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	key := keyOf("k")
	for _, token := range []string{writerToken, readerToken, "mistyped-secret"} {
		s.status(t, "PUT", recordPath(key), token, cache.Seal(key, nil))
		s.status(t, "GET", "/"+token+"?token="+token, token, nil)
	}
	s.Close()
	assert.Equal(t, 6, strings.Count(log.String(), "msg=request"))
	assert.NotContains(t, log.String(), "secret")
}

func TestHeadGivesTheSizeWithoutTheBody(t *testing.T) {
	s := newServer(t, HandlerConfig{})
	key := keyOf("k")
	require.NoError(t, s.store.Put(t.Context(), key, []byte("cubin")))
	resp, body := s.send(t, "HEAD", recordPath(key), readerToken, nil)
	assert.EqualValues(t, len(cache.Seal(key, []byte("cubin"))), resp.ContentLength)
	assert.Empty(t, body)
}

func TestAnUploadWithAWrongSealIsNotStored(t *testing.T) {
	s := newServer(t, HandlerConfig{})
	key := keyOf("k")
	good := cache.Seal(key, []byte("a cubin of some length"))
	flipped := bytes.Clone(good)
	flipped[len(flipped)-1] ^= 1
	for name, body := range map[string][]byte{
		"empty": nil, "unsealed": []byte("cubin"), "cut": good[:len(good)-1], "flipped": flipped,
		"another key's": cache.Seal(keyOf("other"), []byte("cubin")),
	} {
		assert.Equal(t, 422, s.status(t, "PUT", recordPath(key), writerToken, body), name)
	}
	_, err := s.store.Get(t.Context(), key)
	assert.ErrorIs(t, err, cache.ErrNotFound)
}

func TestBodiesAreLimitedWhetherOrNotTheirLengthIsAnnounced(t *testing.T) {
	key := keyOf("k")
	fits, over := cache.Seal(key, make([]byte, 1000)), cache.Seal(key, make([]byte, 1001))
	s := newServer(t, HandlerConfig{MaxBody: int64(len(fits))})
	chunked := func(body []byte) int {
		resp, _ := s.send(t, "PUT", recordPath(key), writerToken, io.MultiReader(bytes.NewReader(body)))
		return resp.StatusCode
	}
	assert.Equal(t, 413, s.status(t, "PUT", recordPath(key), writerToken, over))
	assert.Equal(t, 413, chunked(over))
	assert.Equal(t, 204, s.status(t, "PUT", recordPath(key), writerToken, fits))
	assert.Equal(t, 204, chunked(fits))

	c := newClient(t, s.URL, writerToken)
	assert.ErrorContains(t, c.Put(t.Context(), key, make([]byte, 8<<20)), "takes no record of 8388608 bytes")
	assert.NoError(t, c.Put(t.Context(), key, nil), "one large record is no outage")
}

// beginUpload sends the headers of an upload and none of its body.
func beginUpload(t *testing.T, s server) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	_, err = fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer %s\r\nContent-Length: 100\r\n\r\n",
		recordPath(keyOf("slow")), writerToken)
	require.NoError(t, err)
	return conn
}

func TestUploadsBeyondTheLimitAreTurnedAwayWhileReadsGoOn(t *testing.T) {
	t.Parallel()
	s := newServer(t, HandlerConfig{MaxUploads: 1})
	key := keyOf("k")
	slow := beginUpload(t, s)
	require.Eventually(t, func() bool { return len(s.handler.uploads) == 1 }, time.Minute, time.Millisecond)

	assert.Equal(t, 503, s.status(t, "PUT", recordPath(key), writerToken, cache.Seal(key, nil)))
	assert.Equal(t, 404, s.status(t, "GET", recordPath(key), writerToken, nil))
	require.NoError(t, slow.Close())
	assert.Equal(t, 204, s.status(t, "PUT", recordPath(key), writerToken, cache.Seal(key, nil)))
}

func TestAStalledUploadLosesItsPlace(t *testing.T) {
	h := newHandler(t, HandlerConfig{})
	h.grace = 50 * time.Millisecond
	slow := beginUpload(t, server{Server: serve(t, h.ServeHTTP)})
	require.NoError(t, slow.SetReadDeadline(time.Now().Add(time.Minute)))
	resp, err := http.ReadResponse(bufio.NewReader(slow), nil)
	require.NoError(t, err)
	assert.Equal(t, 400, resp.StatusCode)
	assert.Empty(t, h.uploads)
}

type failingStore struct{ err error }

func (s failingStore) Get(context.Context, cache.Key) ([]byte, error) { return nil, s.err }
func (s failingStore) Put(context.Context, cache.Key, []byte) error   { return s.err }

func TestEachFaultOfTheStoreHasItsStatus(t *testing.T) {
	key := keyOf("k")
	for err, want := range map[error][2]int{
		cache.ErrDamaged: {404, 500},
		syscall.EFBIG:    {500, 413},
		syscall.ENOSPC:   {507, 507},
		syscall.EIO:      {500, 500},
	} {
		s := newServer(t, HandlerConfig{Store: failingStore{err}})
		get := s.status(t, "GET", recordPath(key), writerToken, nil)
		put := s.status(t, "PUT", recordPath(key), writerToken, cache.Seal(key, nil))
		assert.Equal(t, want, [2]int{get, put}, err)
	}
}

func FuzzHandler(f *testing.F) {
	key := keyOf("k")
	f.Add("PUT", recordPath(key), cache.Seal(key, []byte("cubin")))
	f.Add("GET", recordPath(key), []byte{})
	f.Add("DELETE", leasePath(key), []byte{})
	f.Add("PUT", "/v1/../"+key.String(), []byte("x"))
	h := newHandler(f, HandlerConfig{})
	f.Fuzz(func(t *testing.T, method, path string, body []byte) {
		r := httptest.NewRequest(http.MethodGet, "/", bytes.NewReader(body))
		r.Method, r.URL.Path = method, path
		r.Header.Set("Authorization", "Bearer "+writerToken)
		r.Header.Set(headerHolder, "fuzz")
		w := httptest.NewRecorder()
		h.ServeHTTP(w, r)

		require.Less(t, w.Code, 500)
		if w.Code < 300 {
			key, _, _ := parsePath(path)
			require.Contains(t, []string{recordPath(key), leasePath(key)}, path, "each key has one spelling")
		}
	})
}
