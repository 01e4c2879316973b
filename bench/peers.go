package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// countedHit runs work once to fill a cache, and returns a trial of it that fails
// unless the cache's own count of hits rises.
func countedHit(peer string, work trial, hits func() (int, error)) (trial, error) {
	if _, err := work(); err != nil {
		return nil, err
	}
	before, err := hits()
	return func() (time.Duration, error) {
		elapsed, err := work()
		if err != nil {
			return 0, err
		}
		now, err := hits()
		if err == nil && now <= before {
			err = fmt.Errorf("%s did not hit", peer)
		}
		before = now
		return elapsed, err
	}, err
}

func ccacheHit(ctx context.Context, l *lab, file string) (trial, error) {
	ccache, err := l.tool("peers", "ccache")
	if err != nil {
		return nil, err
	}
	env := []string{"CCACHE_DIR=" + l.path("ccache")}
	// Without -c, ccache takes the command for a link.
	work := l.process(ctx, env, append([]string{ccache, l.nvcc}, nvccArgs(file, "-c")...)...)
	return countedHit("ccache", work, func() (hits int, err error) {
		stats, _, err := timed(l.command(ctx, env, ccache, "--print-stats"))
		if err != nil {
			return 0, err
		}
		_, count, _ := strings.Cut(string(stats), "\ndirect_cache_hit\t")
		_, err = fmt.Sscan(count, &hits)
		return hits, err
	})
}

// An sccache is a server of the benchmark's own, on a socket in its scratch directory.
type sccache struct {
	lab  *lab
	path string
	env  []string
	stop func()
}

func startSccache(ctx context.Context, l *lab) (*sccache, error) {
	path, err := l.tool("peers", "sccache")
	if err != nil {
		return nil, err
	}
	s := &sccache{lab: l, path: path, env: []string{"SCCACHE_DIR=" + l.path("sccache"), "SCCACHE_SERVER_UDS=" + l.path("socket")}}
	s.stop = func() {
		_ = l.command(context.WithoutCancel(ctx), s.env, path, "--stop-server").Run() // it also ends once idle
	}
	return s, l.command(ctx, s.env, path, "--start-server").Run()
}

func (s *sccache) hit(ctx context.Context, file string) (trial, error) {
	l := s.lab
	work := l.process(ctx, s.env, append([]string{s.path, l.nvcc}, nvccArgs(file)...)...)
	return countedHit("sccache", work, func() (int, error) {
		output, _, err := timed(l.command(ctx, s.env, s.path, "--show-stats", "--stats-format=json"))
		if err != nil {
			return 0, err
		}
		var report struct {
			Stats struct {
				Hits struct{ Counts struct{ PTX, CUBIN int } } `json:"cache_hits"`
			}
		}
		err = json.Unmarshal(output, &report)
		return min(report.Stats.Hits.Counts.PTX, report.Stats.Hits.Counts.CUBIN), err
	})
}

func dropIn(ctx context.Context, l *lab) error {
	python, err := l.tool("pycuda", "python3")
	if err != nil {
		return err
	}
	return l.section(ctx, "The drop-in under PyCUDA", python, "bench/dropin.py", "--kernelc", l.kernelc, "--runs", strconv.Itoa(l.rounds(9)))
}

//go:embed pycuda_hit.py
var pycudaScript string

// pycudaHit starts a Python that compiles file once, and again for each trial.
func pycudaHit(ctx context.Context, l *lab, file string) (hit trial, stop func(), err error) {
	python, err := l.tool("pycuda", "python3")
	if err != nil {
		return nil, nil, err
	}
	// PyCUDA links the driver, but compiles with the toolkit's stub in its place.
	stubs := l.path("stubs")
	if err := os.Mkdir(stubs, 0o755); err != nil {
		return nil, nil, err
	}
	for _, dir := range []string{"lib", "lib64"} {
		stub := filepath.Join(l.nvcc, "../..", dir, "stubs/libcuda.so")
		if _, err := os.Stat(stub); err == nil && os.Symlink(stub, filepath.Join(stubs, "libcuda.so.1")) == nil {
			break
		}
	}
	env := []string{"LD_LIBRARY_PATH=" + stubs + ":" + os.Getenv("LD_LIBRARY_PATH"), "TMPDIR=" + l.scratch}
	cmd := l.command(ctx, env, python, "-c", pycudaScript, file, arch, l.path("pycuda"))
	cmd.Stderr = os.Stderr
	ask, err1 := cmd.StdinPipe()
	answers, err2 := cmd.StdoutPipe()
	if err := errors.Join(err1, err2, cmd.Start()); err != nil {
		return nil, nil, err
	}
	hit = func() (elapsed time.Duration, err error) {
		fmt.Fprintln(ask)
		if _, err := fmt.Fscanln(answers, (*int64)(&elapsed)); err != nil {
			return 0, fmt.Errorf("PyCUDA did not hit: %w", err)
		}
		return elapsed, nil
	}
	stop = func() {
		ask.Close()
		_ = cmd.Wait() // a failure has shown in a trial
	}
	if _, err := hit(); err != nil { // lets the first compile end before anything is timed
		stop()
		return nil, nil, err
	}
	return hit, stop, nil
}
