package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// countedHit runs work once to fill a cache, and returns a trial of it that fails
// unless the cache's own count of hits rises.
func countedHit(peer string, work trial, hits func() int) trial {
	work()
	before := hits()
	return func() time.Duration {
		elapsed := work()
		now := hits()
		if now <= before {
			check(fmt.Errorf("%s did not hit", peer))
		}
		before = now
		return elapsed
	}
}

func ccacheHit(ctx context.Context, l *lab, file string) trial {
	ccache := l.tool("peers", "ccache")
	env := []string{"CCACHE_DIR=" + l.path("ccache")}
	// Without -c, ccache takes the command for a link.
	work := l.process(ctx, env, append([]string{ccache, l.nvcc}, nvccArgs(file, "-c")...)...)
	return countedHit("ccache", work, func() (hits int) {
		stats, _, err := timed(l.command(ctx, env, ccache, "--print-stats"))
		check(err)
		_, count, _ := strings.Cut(string(stats), "\ndirect_cache_hit\t")
		must(fmt.Sscan(count, &hits))
		return hits
	})
}

// startSccache starts a server of the benchmark's own, on a socket in its scratch directory.
func startSccache(ctx context.Context, l *lab) (hit func(file string) trial, stop func()) {
	sccache := l.tool("peers", "sccache")
	env := []string{"SCCACHE_DIR=" + l.path("sccache"), "SCCACHE_SERVER_UDS=" + l.path("socket")}
	check(l.command(ctx, env, sccache, "--start-server").Run())
	hits := func() int {
		output, _, err := timed(l.command(ctx, env, sccache, "--show-stats", "--stats-format=json"))
		check(err)
		var report struct {
			Stats struct {
				Hits struct{ Counts struct{ PTX, CUBIN int } } `json:"cache_hits"`
			}
		}
		check(json.Unmarshal(output, &report))
		return min(report.Stats.Hits.Counts.PTX, report.Stats.Hits.Counts.CUBIN)
	}
	hit = func(file string) trial {
		return countedHit("sccache", l.process(ctx, env, append([]string{sccache, l.nvcc}, nvccArgs(file)...)...), hits)
	}
	return hit, func() {
		_ = l.command(context.WithoutCancel(ctx), env, sccache, "--stop-server").Run() // it also ends once idle
	}
}

func dropIn(ctx context.Context, l *lab) {
	python := l.tool("pycuda", "python3")
	l.section(ctx, "The drop-in under PyCUDA", python, "bench/dropin.py", "--kernelc", l.kernelc, "--runs", strconv.Itoa(l.rounds(9)))
}

//go:embed pycuda_hit.py
var pycudaScript string

// startPyCUDA starts a Python that compiles file once, and again for each trial.
func startPyCUDA(ctx context.Context, l *lab, file string) (hit trial, stop func()) {
	python := l.tool("pycuda", "python3")
	// PyCUDA links the driver, but compiles with the toolkit's stub in its place.
	stubs := l.path("stubs")
	check(os.Mkdir(stubs, 0o755))
	for _, dir := range []string{"lib", "lib64"} {
		stub := filepath.Join(l.nvcc, "../..", dir, "stubs/libcuda.so")
		if _, err := os.Stat(stub); err == nil && os.Symlink(stub, filepath.Join(stubs, "libcuda.so.1")) == nil {
			break
		}
	}
	env := []string{"LD_LIBRARY_PATH=" + stubs + ":" + os.Getenv("LD_LIBRARY_PATH"), "TMPDIR=" + l.scratch}
	cmd := l.command(ctx, env, python, "-c", pycudaScript, file, arch, l.path("pycuda"))
	cmd.Stderr = os.Stderr
	ask, answers := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	hit = func() (elapsed time.Duration) {
		fmt.Fprintln(ask)
		if _, err := fmt.Fscanln(answers, (*int64)(&elapsed)); err != nil {
			check(fmt.Errorf("PyCUDA did not hit: %w", err))
		}
		return elapsed
	}
	stop = func() {
		ask.Close()
		_ = cmd.Wait() // a failure has shown in a trial
	}
	return hit, stop
}
