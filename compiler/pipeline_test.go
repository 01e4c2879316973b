package compiler_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/remote"
	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/testkit/fakecompiler"
	"github.com/kernelc/kernelc/internal/testkit/simulate"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// These tests need no compiler.

func openFake(t *testing.T, fake *fakecompiler.Compiler, cfg compiler.Config) *compiler.Compiler {
	t.Helper()
	if cfg.CacheDir == "" {
		cfg.CacheDir = t.TempDir()
	}
	cfg.Jobs = 8
	c, err := compiler.WireUp(cfg, fake.Drivers, fake)
	require.NoError(t, err)
	c.UseSlots(cache.SlotsConfig{Count: 8, Path: t.TempDir()})
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func fakeRequest(source string) compiler.Request {
	return compiler.Request{Name: "fake.cu", Source: source, Arch: arch}
}

func hang(ctx context.Context, _ int) error {
	<-ctx.Done()
	return context.Cause(ctx)
}

func TestACompileThatHangsIsNamedAgainAndAgain(t *testing.T) {
	t.Parallel()
	var log testenv.Journal
	c := openFake(t, &fakecompiler.Compiler{During: hang}, compiler.Config{Logger: warningsTo(&log)})
	c.WarnAfter(10 * time.Millisecond)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		assert.Eventually(t, func() bool { return strings.Contains(log.String(), "after=40ms") }, time.Minute, time.Millisecond)
	}()
	_, err := c.Compile(ctx, fakeRequest("endless"))
	require.ErrorIs(t, err, context.Canceled)
	host, _ := os.Hostname()
	for _, after := range []string{"10ms", "20ms", "40ms"} {
		assert.Contains(t, log.String(), `msg="still compiling" name=fake.cu arch=sm_90 backend=fake host=`+host+" after="+after)
	}
}

func TestTheTimeoutEndsOnlyTheCompileThatHangs(t *testing.T) {
	t.Parallel()
	fake := &fakecompiler.Compiler{During: hang}
	c := openFake(t, fake, compiler.Config{Timeout: 500 * time.Millisecond})
	_, err := c.Compile(t.Context(), fakeRequest("endless"))
	require.ErrorIs(t, err, compiler.ErrTimeout)
	assert.EqualError(t, err, "fake.cu for sm_90 was still compiling after 500ms, the limit that KERNELC_TIMEOUT sets")
	assert.EqualValues(t, 1, c.Stats().Failed)

	fake.During = nil
	assert.Equal(t, compiler.Compiled, compile(t, c, fakeRequest("quick")).Origin)
}

func TestGoroutinesThatWaitForACompileShareItsTimeout(t *testing.T) {
	t.Parallel()
	fake := &fakecompiler.Compiler{During: hang}
	c := openFake(t, fake, compiler.Config{Timeout: 2 * time.Second})
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			_, err := c.Compile(t.Context(), fakeRequest("endless"))
			assert.ErrorIs(t, err, compiler.ErrTimeout)
		})
	}
	callers.Wait()
	assert.EqualValues(t, 1, fake.Runs.Load())
}

func TestATimeoutReachesEveryRankAsOne(t *testing.T) {
	t.Parallel()
	fake := &fakecompiler.Compiler{During: hang}
	simulate.Each(simulate.NewWorld([]int{1, 1}), func(comm *simulate.Comm) {
		c := openFake(t, fake, compiler.Config{Timeout: 500 * time.Millisecond})
		report, err := compiler.Collective(t.Context(), c, comm, compiler.Batch{Requests: []compiler.Request{fakeRequest("endless")}})
		if assert.NoError(t, err) {
			assert.ErrorIs(t, report.Results[0].Err, compiler.ErrTimeout)
			assert.ErrorContains(t, report.Err(), "fake.cu")
		}
	})
	assert.EqualValues(t, 1, fake.Runs.Load())
}

func TestAProcessWithATimeoutDoesNotWaitForEverForAnotherThatHasNone(t *testing.T) {
	t.Parallel()
	stuck, dir := &fakecompiler.Compiler{During: hang}, t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	var holder sync.WaitGroup
	holder.Go(func() { _, _ = openFake(t, stuck, compiler.Config{CacheDir: dir}).Compile(ctx, fakeRequest("k")) })
	defer holder.Wait()
	defer cancel()
	require.Eventually(t, func() bool { return stuck.Runs.Load() == 1 }, time.Minute, time.Millisecond)

	c := openFake(t, new(fakecompiler.Compiler), compiler.Config{CacheDir: dir, Timeout: time.Second})
	assert.Equal(t, compiler.Compiled, compile(t, c, fakeRequest("k")).Origin)
}

func TestACrashStoresNothingAndIsTriedAgain(t *testing.T) {
	t.Parallel()
	crash := &compiler.ToolchainError{Problem: "it crashed"}
	c := openFake(t, &fakecompiler.Compiler{During: func(_ context.Context, run int) error {
		if run == 1 {
			return crash
		}
		return nil
	}}, compiler.Config{})
	_, err := c.Compile(t.Context(), fakeRequest("k"))
	require.ErrorIs(t, err, crash)
	assert.Equal(t, compiler.Compiled, compile(t, c, fakeRequest("k")).Origin)
	assert.Equal(t, compiler.Memory, compile(t, c, fakeRequest("k")).Origin)
}

func TestACompilerThatIsReplacedInTheMiddleIsRunAgainUnderItsNewIdentity(t *testing.T) {
	t.Parallel()
	fake := &fakecompiler.Compiler{Program: testenv.WriteFile(t, t.TempDir()+"/compiler", "old")}
	fake.During = func(context.Context, int) error { return os.WriteFile(fake.Program, []byte("new"), 0o644) }
	cfg := compiler.Config{CacheDir: t.TempDir()}
	compile(t, openFake(t, fake, cfg), fakeRequest("k"))
	assert.EqualValues(t, 2, fake.Runs.Load())
	assert.Equal(t, compiler.Local, compile(t, openFake(t, fake, cfg), fakeRequest("k")).Origin)
}

func TestAResultThatIsNotStoredGivesOneWarningAndExplainGivesItsCause(t *testing.T) {
	t.Parallel()
	for reason, c := range map[compiler.Reason]struct {
		header, why string
		edits       bool
		options     []string
	}{
		compiler.ReasonEdited:    {header: "// 0", edits: true, why: "h.h: changed during the compile"},
		compiler.ReasonClock:     {header: "char d[] = __DATE__;", why: "h.h uses the date or the time"},
		compiler.ReasonUntracked: {options: []string{"--unheard-of"}, why: "option --unheard-of may read"},
	} {
		t.Run(string(reason), func(t *testing.T) {
			var log testenv.Journal
			req, cfg := fakeRequest("#include <h.h>"), compiler.Config{CacheDir: t.TempDir(), Logger: warningsTo(&log)}
			req.Include, req.Options = []string{t.TempDir()}, c.options
			header := testenv.WriteFile(t, req.Include[0]+"/h.h", c.header)
			fake := new(fakecompiler.Compiler)
			if c.edits {
				fake.During = func(_ context.Context, run int) error { return os.WriteFile(header, make([]byte, run), 0o644) }
			}
			first := openFake(t, fake, cfg)
			for range 2 {
				assert.Equal(t, compiler.Compiled, compile(t, first, req).Origin)
			}
			assert.Equal(t, 1, strings.Count(log.String(), "level=WARN"), &log)
			assert.Contains(t, log.String(), c.why)

			x, err := openFake(t, fake, cfg).Explain(t.Context(), req)
			require.NoError(t, err)
			assert.Equal(t, reason, x.Changes[0].Reason)
			assert.Contains(t, x.Changes[0].Detail, c.why)
		})
	}
}

func TestExplainSaysThatTheCacheCouldNotTakeAResult(t *testing.T) {
	t.Parallel()
	file := testenv.WriteFile(t, t.TempDir()+"/file", "")
	for why, cfg := range map[string]compiler.Config{
		"did not fit in":                {CacheDir: t.TempDir(), MaxSize: 8 << 10},
		"cannot be stored on this node": {CacheDir: file + "/cache"},
	} {
		req := fakeRequest(strings.Repeat("int large;", 2000))
		compile(t, openFake(t, new(fakecompiler.Compiler), cfg), req)
		x, err := openFake(t, new(fakecompiler.Compiler), cfg).Explain(t.Context(), req)
		require.NoError(t, err)
		assert.Contains(t, x.Changes[0].Detail, why)
	}
}

func TestAJobWarnsOnceOfAResultThatEachOfItsNodesCannotStore(t *testing.T) {
	t.Parallel()
	var log testenv.Journal
	fake := new(fakecompiler.Compiler)
	simulate.Each(simulate.NewWorld([]int{1, 1, 1}), func(comm *simulate.Comm) {
		batch := compiler.Batch{Requests: []compiler.Request{fakeRequest("__TIME__")}, Scope: compiler.ScopeNode}
		_, err := compiler.Collective(t.Context(), openFake(t, fake, compiler.Config{Logger: warningsTo(&log)}), comm, batch)
		assert.NoError(t, err)
	})
	assert.EqualValues(t, 3, fake.Runs.Load())
	assert.Equal(t, 1, strings.Count(log.String(), "level=WARN"), &log)
}

func TestThoseWhoWaitedInVainGoOnTogether(t *testing.T) {
	t.Parallel()
	const callers = 6
	// Each way of waiting gives the Compilers of the callers.
	ways := map[string]func(t *testing.T, open func(compiler.Config) *compiler.Compiler) func() *compiler.Compiler{
		"goroutines": func(_ *testing.T, open func(compiler.Config) *compiler.Compiler) func() *compiler.Compiler {
			return sync.OnceValue(func() *compiler.Compiler { return open(compiler.Config{}) })
		},
		"processes": func(t *testing.T, open func(compiler.Config) *compiler.Compiler) func() *compiler.Compiler {
			cfg := compiler.Config{CacheDir: t.TempDir()}
			return func() *compiler.Compiler { return open(cfg) }
		},
		"two on each node": func(t *testing.T, open func(compiler.Config) *compiler.Compiler) func() *compiler.Compiler {
			shared, nodes, n := t.TempDir(), []string{t.TempDir(), t.TempDir(), t.TempDir()}, 0
			return func() *compiler.Compiler {
				n++
				return open(compiler.Config{CacheDir: nodes[n%3], SharedDir: shared})
			}
		},
		"nodes with a server": func(t *testing.T, open func(compiler.Config) *compiler.Compiler) func() *compiler.Compiler {
			handler, err := remote.NewHandler(remote.HandlerConfig{Store: cache.NewDir(cache.DirConfig{Path: t.TempDir()}), Tokens: []string{"token"}})
			require.NoError(t, err)
			server := httptest.NewServer(handler)
			t.Cleanup(server.Close)
			return func() *compiler.Compiler {
				client, err := remote.New(remote.Config{URL: server.URL, Token: "token"})
				require.NoError(t, err)
				return open(compiler.Config{Tiers: []compiler.Tier{{Name: compiler.Remote, Store: client}}})
			}
		},
	}
	outcomes := map[string]struct {
		source string
		err    error
	}{
		"not stored": {"__TIME__", nil},
		"crash":      {"k", &compiler.ToolchainError{Problem: "it crashed"}},
		"typo":       {"k", &compiler.CompileError{Log: "error"}},
	}
	for way, compilers := range ways {
		for name, outcome := range outcomes {
			if way == "goroutines" && name == "typo" {
				continue // they share the one error
			}
			t.Run(way+"/"+name, func(t *testing.T) {
				t.Parallel()
				// The first compile lasts until all are waiting. No other ends before all have begun.
				all := make(chan struct{})
				fake := &fakecompiler.Compiler{During: func(ctx context.Context, run int) error {
					switch run {
					case 1:
						time.Sleep(3 * time.Second)
						return outcome.err
					case callers:
						close(all)
					}
					select {
					case <-all:
						return outcome.err
					case <-time.After(20 * time.Second):
						return errors.New("the others are still waiting")
					}
				}}
				var log testenv.Journal
				next := compilers(t, func(cfg compiler.Config) *compiler.Compiler {
					cfg.Logger = warningsTo(&log)
					return openFake(t, fake, cfg)
				})
				var wg sync.WaitGroup
				for range callers {
					c := next()
					wg.Go(func() {
						_, err := c.Compile(t.Context(), fakeRequest(outcome.source))
						assert.Equal(t, outcome.err, err)
					})
				}
				wg.Wait()
				assert.NotContains(t, log.String(), "waiting", "so short a wait is no warning")
			})
		}
	}
}

func TestTheLockOfAJobThatWasKilledStillLetsOnlyOneCompile(t *testing.T) {
	t.Parallel()
	shared := t.TempDir()
	var lock string
	dead := &fakecompiler.Compiler{During: func(context.Context, int) error {
		lock = cacheFiles(t, shared+"/work")[0]
		return errors.New("killed")
	}}
	_, err := openFake(t, dead, compiler.Config{SharedDir: shared}).Compile(t.Context(), fakeRequest("k"))
	require.Error(t, err)
	testenv.WriteFile(t, lock, "kernelc-lock-1 0123456789abcdef-1 elsewhere 0000000000000001\n")
	require.NoError(t, os.Chtimes(lock, time.Time{}, time.Now().Add(-time.Hour)))

	fake := &fakecompiler.Compiler{During: func(context.Context, int) error { time.Sleep(time.Second); return nil }}
	var wg sync.WaitGroup
	for range 8 {
		c := openFake(t, fake, compiler.Config{SharedDir: shared})
		wg.Go(func() {
			_, err := c.Compile(t.Context(), fakeRequest("k"))
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1, fake.Runs.Load())
}

func TestExplainingARequestKeepsNoSource(t *testing.T) {
	t.Parallel()
	cfg, req := compiler.Config{CacheDir: t.TempDir()}, fakeRequest("k")
	req.Options = []string{"-lineinfo"}
	c := openFake(t, new(fakecompiler.Compiler), cfg)
	_, err := c.Explain(t.Context(), req)
	require.NoError(t, err)
	assert.Empty(t, cacheFiles(t, cfg.CacheDir))
	compile(t, c, req)
	assert.Len(t, cacheFiles(t, cfg.CacheDir+"/entries/?/*.fake.cu"), 1)
}

func TestTheChoiceAmongToolchainsIsLoggedWithTheKernelsName(t *testing.T) {
	t.Parallel()
	cfg := compiler.Config{CacheDir: t.TempDir()}
	for _, release := range []string{"old", "new"} {
		fake := &fakecompiler.Compiler{Program: testenv.WriteFile(t, t.TempDir()+"/fake", release)}
		compile(t, openFake(t, fake, cfg), fakeRequest("int x;"))
	}
	var log testenv.Journal
	cfg.CacheOnly, cfg.Logger = true, slog.New(slog.NewTextHandler(&log, nil))
	compile(t, openFake(t, new(fakecompiler.Compiler), cfg), fakeRequest("int x;"))
	assert.Contains(t, log.String(), `msg="chose among the entries of several toolchains" name=fake.cu`)
}

func TestMemoryTellsApartRequestsThatDifferInAnything(t *testing.T) {
	t.Parallel()
	c, keys := openFake(t, &fakecompiler.Compiler{}, compiler.Config{}), map[cache.Key]bool{}
	long := strings.Repeat(" ", 10<<10)
	requests := []compiler.Request{
		{}, {Source: "l"}, {Source: long + "k"}, {Source: long + "l"}, {Name: "other.cu"}, {Arch: "sm_80"}, {Emit: compiler.PTX}, {Defines: []string{"A"}}, {Names: []string{"A"}},
		{Options: []string{"-O1"}}, {Headers: map[string]string{"a.h": "1"}}, {Headers: map[string]string{"a.h": "2"}}, {Headers: map[string]string{"b.h": "1"}},
	}
	for _, req := range requests {
		req.Source, req.Arch = cmp.Or(req.Source, "k"), cmp.Or(req.Arch, arch)
		key := compile(t, c, req).Key
		for range 2 {
			again := compile(t, c, req)
			assert.Equal(t, compiler.Memory, again.Origin)
			assert.Equal(t, key, again.Key)
		}
		keys[key] = true
	}
	assert.Len(t, keys, len(requests))
}

func TestARequestThatIsChangedWhileItIsServedLeavesNoWrongAnswerInMemory(t *testing.T) {
	t.Parallel()
	cfg := compiler.Config{CacheDir: t.TempDir()}
	with := func(options ...string) compiler.Request {
		return compiler.Request{Source: "k", Arch: arch, Options: options}
	}
	compile(t, openFake(t, &fakecompiler.Compiler{}, cfg), with("-O3", "-O0"))
	cfg.Record = func(r compiler.Request) error { slices.Sort(r.Options); return nil }
	c := openFake(t, &fakecompiler.Compiler{}, cfg)
	assert.NotEqual(t, compile(t, c, with("-O3", "-O0")).Key, compile(t, c, with("-O0", "-O3")).Key)

	compile(t, c, with("-O1", "-O2"))
	sorted := compile(t, c, with("-O1", "-O2"))
	batch := c.CompileAll(t.Context(), compiler.Batch{Requests: []compiler.Request{with("-O2", "-O1"), with("-O3")}})
	require.NoError(t, batch[0].Err)
	assert.NotEqual(t, sorted.Key, batch[0].Artifact.Key)
}

func TestVariantsOfALongSourceDoNotEachKeepItInMemory(t *testing.T) {
	t.Parallel()
	c, req := openFake(t, &fakecompiler.Compiler{}, compiler.Config{MemorySize: 10 << 20}), fakeRequest(strings.Repeat("k", 200<<10))
	const variants = 20 // each has an image as long as the source, which counts twice
	for i := range 3 * variants {
		req.Defines = []string{fmt.Sprint("V=", i%variants)}
		compile(t, c, req)
	}
	assert.Equal(t, map[compiler.Origin]int64{compiler.Memory: 2 * variants}, c.Stats().Hits)
}
