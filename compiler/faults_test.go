package compiler_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/compiler"
)

// An errand is work for another process: this test binary, running the same test.
type errand struct {
	CacheDir, SharedDir, NVCC, NVRTC string
	Requests                         []compiler.Request
	MaxFileSize                      uint64
	Jobs                             int
}

// An errandResult is what became of one of its requests.
type errandResult struct {
	Origin compiler.Origin
	SHA256 [sha256.Size]byte
}

const errandVariable = "KERNELC_TEST_ERRAND"

func errandFor(cfg compiler.Config, requests ...compiler.Request) errand {
	return errand{CacheDir: cfg.CacheDir, SharedDir: cfg.SharedDir, NVCC: cfg.NVCC, NVRTC: cfg.NVRTC, Requests: requests}
}

// runErrand does not return in a process that was started for an errand. That
// begins when its standard input is closed.
func runErrand(t *testing.T) {
	text := os.Getenv(errandVariable)
	if text == "" {
		t.Parallel()
		return
	}
	var e errand
	require.NoError(t, json.Unmarshal([]byte(text), &e))
	if e.MaxFileSize > 0 {
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: e.MaxFileSize, Max: e.MaxFileSize}))
	}
	c := open(t, compiler.Config{
		CacheDir: e.CacheDir, SharedDir: e.SharedDir, NVCC: e.NVCC, NVRTC: e.NVRTC, Jobs: e.Jobs, Logger: warningsTo(os.Stderr),
	})
	_, _ = io.Copy(io.Discard, os.Stdin)
	var results []errandResult
	for _, r := range c.CompileAll(t.Context(), compiler.Batch{Requests: e.Requests}) {
		require.NoError(t, r.Err)
		results = append(results, errandResult{r.Artifact.Origin, sha256.Sum256(r.Artifact.Image)})
	}
	require.NoError(t, c.Close())
	require.NoError(t, json.NewEncoder(os.Stdout).Encode(results))
	syscall.Exit(0)
}

type runner struct {
	*exec.Cmd
	gate        io.Closer
	output, log bytes.Buffer
}

func (e errand) start(t *testing.T) *runner {
	text, err := json.Marshal(e)
	require.NoError(t, err)
	test, _, _ := strings.Cut(t.Name(), "/")
	r := &runner{Cmd: exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+test+"$")}
	r.Env = append(os.Environ(), errandVariable+"="+string(text), "TMPDIR="+t.TempDir())
	r.Stdout, r.Stderr = &r.output, &r.log
	r.gate, err = r.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, r.Start())
	t.Cleanup(func() { _ = r.Wait() })
	return r
}

// release lets some processes go at once, and returns their results.
func release(t *testing.T, runners ...*runner) (all []errandResult) {
	for _, r := range runners {
		_ = r.gate.Close()
	}
	for _, r := range runners {
		require.NoError(t, r.Wait(), "%s%s", &r.output, &r.log)
		var results []errandResult
		require.NoError(t, json.Unmarshal(r.output.Bytes(), &results))
		all = append(all, results...)
	}
	return all
}

func warningsTo(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

// cacheFiles lists the files at or below a path of the cache.
func cacheFiles(t testing.TB, pattern string) (files []string) {
	roots, err := filepath.Glob(pattern)
	require.NoError(t, err)
	for _, root := range roots {
		require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files = append(files, path)
			}
			return err
		}))
	}
	return files
}

func TestSixteenProcessesCompileOnceBesideListAndPrune(t *testing.T) {
	runErrand(t)
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		cfg := coldConfig(t)
		cfg.SharedDir = t.TempDir()
		nodes := []string{cfg.CacheDir, t.TempDir()}
		var runners []*runner
		for i := range 16 {
			e := errandFor(cfg, storeRequest(backend, 1))
			e.CacheDir = nodes[i%2]
			runners = append(runners, e.start(t))
		}
		ctx, stop := context.WithCancel(t.Context())
		janitor, done := open(t, cfg), make(chan struct{})
		go func() {
			defer close(done)
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				for _, err := range janitor.Entries(context.Background()) {
					assert.NoError(t, err)
				}
				_, err := janitor.Prune(context.Background())
				assert.NoError(t, err)
			}
		}()
		defer func() { stop(); <-done }()

		results := release(t, runners...)
		origins := map[compiler.Origin]int{}
		for _, r := range results {
			origins[r.Origin]++
			assert.Equal(t, results[0].SHA256, r.SHA256)
		}
		assert.Equal(t, map[compiler.Origin]int{compiler.Compiled: 1, compiler.Shared: 1, compiler.Local: 14}, origins)
		assert.Empty(t, cacheFiles(t, cfg.SharedDir+"/work"))
	})
}

func TestAWaiterTakesOverFromADeadOrFrozenCompile(t *testing.T) {
	runErrand(t)
	for sig, wait := range map[syscall.Signal]time.Duration{syscall.SIGKILL: time.Hour, syscall.SIGSTOP: 3 * time.Second} {
		t.Run(unix.SignalName(sig), func(t *testing.T) {
			t.Parallel()
			var log bytes.Buffer
			began := filepath.Join(t.TempDir(), "began")
			cfg := newConfig(t)
			cfg.NVCC = hookedNVCC(t, "mkdir "+began+` 2>/dev/null && exec sleep 600; real "$@"`)
			cfg.LockWait, cfg.Logger = wait, warningsTo(&log)
			req := storeRequest(compiler.NVCC, 1)
			holder := errandFor(cfg, req).start(t)
			require.NoError(t, holder.gate.Close())
			require.Eventually(t, func() bool { _, err := os.Stat(began); return err == nil }, 2*time.Minute, 10*time.Millisecond)

			require.NoError(t, holder.Process.Signal(sig))
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			a, err := open(t, cfg).Compile(ctx, req)
			require.NoError(t, err)
			assert.Equal(t, compiler.Compiled, a.Origin)
			assert.Empty(t, cacheFiles(t, cfg.CacheDir+"/work"))
			if sig == syscall.SIGSTOP {
				assert.Contains(t, log.String(), fmt.Sprint("pid=", holder.Process.Pid))
			}
		})
	}
}

func TestOneDirectoryAsBothTiersDoesNotWaitForItself(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t)
	cfg.SharedDir = filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(cfg.CacheDir, cfg.SharedDir))
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	_, err := open(t, cfg).Compile(ctx, storeRequest(compiler.NVRTC, 1))
	require.NoError(t, err)
}

func TestDamageToEveryFileIsACountedMissThatRepairsItself(t *testing.T) {
	t.Parallel()
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		cfg, req := newConfig(t), storeRequest(backend, 1)
		good := compile(t, open(t, cfg), req)
		for name, damage := range map[string]func([]byte) []byte{
			"empty":   func([]byte) []byte { return nil },
			"half":    func(b []byte) []byte { return b[:len(b)/2] },
			"one bit": func(b []byte) []byte { b[len(b)/2] ^= 1; return b },
		} {
			for _, path := range cacheFiles(t, cfg.CacheDir) {
				if content, err := os.ReadFile(path); err == nil && len(content) > 0 {
					require.NoError(t, os.WriteFile(path, damage(content), 0o644))
				}
			}
			c := open(t, cfg)
			assert.Equal(t, good.Image, compile(t, c, req).Image, name)
			assert.Equal(t, map[compiler.Reason]int64{compiler.ReasonDamaged: 1}, c.Stats().Misses, name)
			assert.Equal(t, compiler.Local, compile(t, open(t, cfg), req).Origin, name)
		}
	})
}

func TestACompilerThatWritesNothingStoresNothing(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t)
	cfg.NVCC = hookedNVCC(t, `real "$@"; while [ "$1" != -o ]; do shift; done; : > "$2"`)
	_, err := open(t, cfg).Compile(t.Context(), storeRequest(compiler.NVCC, 1))
	var fault *compiler.ToolchainError
	require.ErrorAs(t, err, &fault)
	assert.Empty(t, cacheFiles(t, cfg.CacheDir+"/entries"))
}

func TestACacheThatRefusesWritesCostsOneWarningAndNoCompile(t *testing.T) {
	runErrand(t)
	cfg := newConfig(t)
	e := errandFor(cfg, storeRequest(compiler.NVRTC, 1), storeRequest(compiler.NVRTC, 2))
	e.MaxFileSize = 1000 // As a quota does, this lets the start of each entry through.
	e.Jobs = 1           // On a busy machine, two at once would earn a warning about workers.
	r := e.start(t)
	assert.Len(t, release(t, r), 2)
	assert.Equal(t, 1, strings.Count(r.log.String(), "level=WARN"), r.log.String())
	assert.Empty(t, cacheFiles(t, cfg.CacheDir+"/entries"))
	assert.Empty(t, cacheFiles(t, cfg.CacheDir+"/work"))
}

func TestACacheThatCannotExistCostsOneWarningAndNoCompile(t *testing.T) {
	t.Parallel()
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		var log bytes.Buffer
		cfg := newConfig(t)
		cfg.CacheDir, cfg.Logger = "/dev/null/cache", warningsTo(&log)
		c, req := open(t, cfg), storeRequest(backend, 1)
		req.Options = []string{"-lineinfo"} // which wants its source kept
		assert.Equal(t, compiler.Compiled, compile(t, c, req).Origin)
		assert.Equal(t, compiler.Memory, compile(t, c, req).Origin)
		assert.Equal(t, 1, strings.Count(log.String(), "level=WARN"), log.String())
	})
}

// A brokenStore fails in one way at everything.
type brokenStore struct {
	get, put, lock error
	data           []byte
}

func (s brokenStore) Get(context.Context, cache.Key) ([]byte, error)  { return s.data, s.get }
func (s brokenStore) Put(context.Context, cache.Key, []byte) error    { return s.put }
func (s brokenStore) Lock(context.Context, cache.Key) (func(), error) { return func() {}, s.lock }

func TestABrokenTierNeverCostsTheCompile(t *testing.T) {
	t.Parallel()
	cfg, value := newConfig(t), 0
	for name, store := range map[string]brokenStore{
		"stale handles": {get: syscall.ESTALE},
		"hidden files":  {get: cache.ErrNotFound},
		"over quota":    {get: cache.ErrNotFound, put: syscall.EDQUOT},
		"no locks":      {get: cache.ErrNotFound, lock: syscall.ENOLCK},
		"unimplemented": {get: syscall.ENOSYS, put: syscall.ENOSYS, lock: syscall.ENOSYS},
		"nonsense":      {data: []byte("\x01 no entry")},
	} {
		var log bytes.Buffer
		cfg.Tiers, cfg.Logger = []compiler.Tier{{Name: "broken", Store: store}}, warningsTo(&log)
		c := open(t, cfg)
		for range 2 {
			value++
			req := storeRequest(compiler.NVRTC, value)
			req.Emit = compiler.PTX
			assert.Equal(t, value, storedValue(t, compile(t, c, req)), name)
		}
		assert.LessOrEqual(t, strings.Count(log.String(), "level=WARN"), 1, name)
	}
}

func TestLimitsHoldAndTheNewestEntriesStay(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t)
	cfg.MaxEntries = 5
	c := open(t, cfg)
	for value := range 12 {
		compile(t, c, storeRequest(compiler.NVRTC, value))
	}
	assert.Len(t, cacheFiles(t, cfg.CacheDir+"/entries/?"), 5)
	assert.Equal(t, compiler.Local, compile(t, open(t, cfg), storeRequest(compiler.NVRTC, 8)).Origin)
}

func TestAMissingOrVanishingTMPDIRCostsNoCompile(t *testing.T) {
	t.Parallel()
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		cfg, temp := newConfig(t), t.TempDir()
		cfg.Env = append(cfg.Env, "TMPDIR="+temp)
		c := open(t, cfg)
		compile(t, c, storeRequest(backend, 1))
		require.NoError(t, os.Remove(temp), "scratch files were left")
		assert.Equal(t, compiler.Compiled, compile(t, c, storeRequest(backend, 2)).Origin)
		assert.Equal(t, compiler.Local, compile(t, open(t, cfg), storeRequest(backend, 2)).Origin)
	})
}

func TestWhatALoginNodeWarmsServesANodeWithoutAToolkit(t *testing.T) {
	t.Parallel()
	eachBackend(t, func(t *testing.T, backend compiler.Backend) {
		w := newWorld(t, newConfig(t), backend, "#include <h.h>")
		w.define("b/h.h", 1)
		archs := []string{"sm_80", "sm_90"}
		for _, w.req.Arch = range archs {
			w.misses(1)
		}
		var bundle bytes.Buffer
		_, err := w.running.Export(t.Context(), &bundle, nil)
		require.NoError(t, err)

		node := open(t, compiler.Config{CacheDir: t.TempDir(), CacheOnly: true, NVCC: "/nowhere", NVRTC: "/nowhere", Env: []string{}})
		_, err = node.Import(t.Context(), &bundle)
		require.NoError(t, err)
		moved := t.TempDir() + "/moved"
		w.rename(".", moved)
		w.req.Dir, w.req.Backend = moved, ""
		for _, w.req.Arch = range archs {
			a := compile(t, node, w.req)
			assert.Equal(t, backend, a.Backend)
			assert.Contains(t, string(a.Image), ".target "+w.req.Arch)
		}
		w.define("a/h.h", 2)
		_, err = node.Compile(t.Context(), w.req)
		assert.ErrorIs(t, err, compiler.ErrNotCached)
	})
}
