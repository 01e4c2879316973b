package main

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/testkit/stores"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestWithNoTokenFileItMakesAPrivateOneAndSaysWhere(t *testing.T) {
	dir, key := filepath.Join(t.TempDir(), "new"), keyOf("k")
	d := start(t, dir, "--log-level", "debug")
	token := d.token(t)
	info, err := os.Stat(filepath.Join(dir, "tokens"))
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o600), info.Mode())

	assert.ErrorIs(t, d.client(t, "").Put(t.Context(), key, nil), fs.ErrPermission)
	require.NoError(t, d.client(t, token).Put(t.Context(), key, []byte("cubin")))
	status, log := d.signal(syscall.SIGTERM)
	assert.Zero(t, status)
	assert.Contains(t, log, filepath.Join(dir, "tokens"))
	assert.NotContains(t, log, token)
	for line := range strings.Lines(log) {
		assert.True(t, json.Valid([]byte(line)), line)
	}

	got, err := start(t, dir).client(t, token).Get(t.Context(), key)
	require.NoError(t, err, "the token and the record outlast a restart")
	assert.Equal(t, "cubin", string(got))
}

func TestTheTokenFileGivesEachTokenItsRights(t *testing.T) {
	file := testenv.WriteFile(t, filepath.Join(t.TempDir(), "tokens"), "builder\nstudent ro\n")
	d, key := start(t, t.TempDir(), "--token-file", file), keyOf("k")
	require.NoError(t, d.client(t, "builder").Put(t.Context(), key, []byte("cubin")))

	student := d.client(t, "student")
	assert.ErrorIs(t, student.Put(t.Context(), key, []byte("other")), fs.ErrPermission)
	got, err := student.Get(t.Context(), key)
	require.NoError(t, err)
	assert.Equal(t, "cubin", string(got))

	_, log := d.signal(syscall.SIGTERM)
	assert.Contains(t, log, "chmod 600")
}

func TestWrongUsageExitsTwoAndSaysWhy(t *testing.T) {
	bad := testenv.WriteFile(t, filepath.Join(t.TempDir(), "tokens"), "fine\nsecret readonly\n")
	for want, args := range map[string][]string{
		"--dir DIR":         {"--dir", ""},
		"such as 5GiB":      {"--max-size", "lots"},
		"is ambiguous":      {"--max-size", "1,5G"},
		"HOST:PORT":         {"--listen", "7455"},
		"--insecure":        {"--listen", "0.0.0.0:0"},
		"give both":         {"--tls-cert", bad},
		"cannot use":        {"--tls-cert", bad, "--tls-key", bad},
		"above zero":        {"--max-uploads", "0"},
		"--store takes":     {"--store", "ftp://:secret@127.0.0.1"},
		"must look like":    {"--store", "redis://:secret@127.0.0.1:port"},
		"unknown flag":      {"--port", "1"},
		"needs a command":   {"--job"},
		"only --job takes":  {"true"},
		"not go with --job": {"--job", "--insecure", "true"},
		"--listen takes":    {"--job", "--listen", "7455", "true"},
		"tokens: line 2":    {"--token-file", bad},
	} {
		status, log := refused(t, t.TempDir(), args...)
		assert.Equal(t, exitUsage, status, log)
		assert.Contains(t, log, want)
		assert.NotContains(t, log, "secret")
	}
}

func TestOnlyLoopbackIsServedInTheClear(t *testing.T) {
	cert, key, _ := stores.NewCertificate(t)
	byDefault := newCommand(nil).Flags().Lookup("listen").DefValue
	for addr, loopback := range map[string]bool{
		byDefault: true, "localhost:1": true, "[::1]:1": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false,
	} {
		_, err := newEndpoint(options{listen: addr})
		assert.Equal(t, loopback, err == nil, "%s: %v", addr, err)
		_, err = newEndpoint(options{listen: addr, insecure: true})
		assert.NoError(t, err, addr)
		_, err = newEndpoint(options{listen: addr, tlsCert: cert, tlsKey: key})
		assert.NoError(t, err, addr)
	}
}

func TestItServesHTTPSAndTheClientChecksTheCertificate(t *testing.T) {
	cert, key, roots := stores.NewCertificate(t)
	d := start(t, t.TempDir(), "--tls-cert", cert, "--tls-key", key)
	trusting := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	assert.Equal(t, "ok\n", d.page(t, trusting, "/healthz"))

	_, err := d.client(t, d.token(t)).Get(t.Context(), keyOf("k"))
	assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))
	assert.ErrorContains(t, err, "SSL_CERT_FILE")

	d.url = strings.Replace(d.url, "https", "http", 1)
	_, err = d.client(t, d.token(t)).Get(t.Context(), keyOf("k"))
	assert.ErrorContains(t, err, "with https://")
}

func TestASecondServerNamesTheHolderOfTheDirectory(t *testing.T) {
	first := start(t, t.TempDir())
	host, err := os.Hostname()
	require.NoError(t, err)

	status, log := refused(t, first.dir, "--listen", strings.TrimPrefix(first.url, "http://"))
	assert.Equal(t, exitFailure, status)
	assert.Contains(t, log, fmt.Sprintf("held by process %d ", first.Process.Pid))
	assert.Contains(t, log, " on "+host)
	assert.NoError(t, first.client(t, first.token(t)).Put(t.Context(), keyOf("k"), nil))
}

func TestMetricsShowRequestsAndEvictions(t *testing.T) {
	d := start(t, t.TempDir(), "--max-size", "1MiB", "--max-body", "200KiB")
	c, ctx := d.client(t, d.token(t)), t.Context()
	for i := range 11 {
		require.NoError(t, c.Put(ctx, keyOf(strconv.Itoa(i)), make([]byte, 100<<10)))
	}
	require.Error(t, c.Put(ctx, keyOf("large"), make([]byte, 200<<10)))
	_, err := c.Get(ctx, keyOf("0"))
	require.ErrorIs(t, err, cache.ErrNotFound)

	page := d.page(t, http.DefaultClient, "/metrics")
	for _, line := range []string{
		`kernelcd_requests_total{code="204",op="put"} 11`,
		`kernelcd_requests_total{code="413",op="put"} 1`,
		`kernelcd_requests_total{code="404",op="get"} 1`,
		`kernelcd_entries 9`,
		`kernelcd_evicted_total 2`,
		`kernelcd_max_size_bytes 1.048576e+06`,
	} {
		assert.Contains(t, page, "\n"+line+"\n")
	}
}

func dial(t *testing.T, d *daemon) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(d.url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestAClientThatNeverFinishesItsHeadersIsDropped(t *testing.T) {
	conn := dial(t, start(t, t.TempDir(), "--header-timeout", "100ms"))
	fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\n")
	// The deadline is before the limit on a whole request would drop it too.
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(9*time.Second)))
	_, err := io.ReadAll(conn)
	assert.NoError(t, err)
}

func TestSIGTERMLetsAnUploadFinish(t *testing.T) {
	d, key := start(t, t.TempDir()), keyOf("k")
	sealed := cache.Seal(key, []byte("cubin"))
	conn := dial(t, d)
	replies := bufio.NewReader(conn)
	expect := func(status int) {
		resp, err := http.ReadResponse(replies, nil)
		require.NoError(t, err)
		require.Equal(t, status, resp.StatusCode)
	}
	fmt.Fprintf(conn, "PUT /v1/%.2s/%[1]s HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n",
		key, d.token(t), len(sealed))
	expect(http.StatusContinue)

	require.NoError(t, d.Process.Signal(syscall.SIGTERM))
	require.Eventually(t, func() bool {
		probe, err := net.Dial("tcp", conn.RemoteAddr().String())
		return err != nil || probe.Close() != nil
	}, time.Minute, 5*time.Millisecond, "the server stops listening")
	_, err := conn.Write(sealed)
	require.NoError(t, err)
	expect(http.StatusNoContent)
	<-d.done
	assert.Zero(t, d.ProcessState.ExitCode(), d.log.String())

	_, err = start(t, d.dir).client(t, d.token(t)).Get(t.Context(), key)
	assert.NoError(t, err)
}
