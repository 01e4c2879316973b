package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/compiler"
)

func processHits(ctx context.Context, l *lab) error {
	sccache, err := startSccache(ctx, l)
	if err != nil {
		return err
	}
	defer sccache.stop()
	for _, c := range []struct {
		work, file string
		target     target
	}{
		{"Warm hit, whole process, no includes", l.testdata("saxpy.cu"), atMost(0.8)},
		{"Warm hit, whole process, CUB", l.testdata("reduce_cub.cu"), atMost(0.5)},
	} {
		dir := l.path("cache")
		if _, _, err := l.compile(ctx, dir, compiler.Compiled, c.file); err != nil {
			return err
		}
		ours := func() (time.Duration, error) {
			_, elapsed, err := l.compile(ctx, dir, compiler.Local, c.file)
			return elapsed, err
		}
		ccache, err := ccacheHit(ctx, l, c.file)
		if err != nil {
			return err
		}
		medians, err := race(l.rounds(201), ours, ccache)
		if err != nil {
			return err
		}
		l.add(row{c.work, "ccache direct hit", medians[0], medians[1], c.target})

		slow, err := sccache.hit(ctx, c.file)
		if err != nil {
			return err
		}
		if medians, err = race(l.rounds(5), ours, slow); err != nil {
			return err
		}
		l.add(row{c.work, "sccache hit", medians[0], medians[1], target{}})
	}
	return nil
}

// hit is the work of one request, which fails unless the artifact has the given origin.
func hit(ctx context.Context, c *compiler.Compiler, request compiler.Request, want compiler.Origin) func() error {
	return func() error {
		artifact, err := c.Compile(ctx, request)
		if err == nil && artifact.Origin != want {
			err = fmt.Errorf("want origin %s, got %s", want, artifact.Origin)
		}
		return err
	}
}

// batchHit is the work of a batch that repeats a request, which must be in memory.
func batchHit(ctx context.Context, c *compiler.Compiler, request compiler.Request, size int) func() error {
	batch := compiler.Batch{Requests: slices.Repeat([]compiler.Request{request}, size)}
	return func() error {
		for _, r := range c.CompileAll(ctx, batch) {
			if r.Err != nil || r.Artifact.Origin != compiler.Memory {
				return errors.Join(errors.New("a batch had no hit in memory"), r.Err)
			}
		}
		return nil
	}
}

func (l *lab) request(name string) (compiler.Request, error) {
	source, err := os.ReadFile(l.testdata(name))
	return compiler.Request{Source: string(source), Arch: arch}, err
}

func libraryHits(ctx context.Context, l *lab) error {
	dir := l.path("cache")
	disk, err := compiler.New(compiler.Config{CacheDir: dir, Env: l.env, MemorySize: -1})
	if err != nil {
		return err
	}
	defer disk.Close()
	memory, err := compiler.New(compiler.Config{CacheDir: dir, Env: l.env})
	if err != nil {
		return err
	}
	defer memory.Close()

	for _, c := range []struct{ kind, file string }{{"no includes", "saxpy.cu"}, {"CUB", "reduce_cub.cu"}} {
		request, err := l.request(c.file)
		if err != nil {
			return err
		}
		artifact, err := memory.Compile(ctx, request)
		if err != nil {
			return err
		}
		cubin, source := l.path("kernel.cubin"), []byte(request.Source)
		if err := os.WriteFile(cubin, artifact.Image, 0o644); err != nil {
			return err
		}
		diskHit := repeated(10, hit(ctx, disk, request, compiler.Local))
		var digest [sha256.Size]byte
		medians, err := race(l.rounds(1001),
			diskHit,
			repeated(10, func() error { _, err := os.ReadFile(cubin); return err }),
			repeated(200, hit(ctx, memory, request, compiler.Memory)),
			repeated(200, func() error { digest = sha256.Sum256(source); return nil }))
		if err != nil {
			return err
		}
		runtime.KeepAlive(digest)
		l.add(row{"Disk hit in a running process, " + c.kind, "os.ReadFile of the cubin", medians[0], medians[1], atMost(10)},
			row{"Memory hit, " + c.kind, "SHA-256 of the source", medians[2], medians[3], target{factor: 3, slack: time.Microsecond}})

		if c.kind == "CUB" {
			const size = 256
			medians, err = race(l.rounds(201), repeated(1, batchHit(ctx, memory, request, size)), repeated(size, hit(ctx, memory, request, compiler.Memory)))
			if err != nil {
				return err
			}
			l.add(row{"Memory hit in a batch of 256, CUB", "a call of its own", medians[0] / size, medians[1], atMost(2)})

			pycuda, stop, err := pycudaHit(ctx, l, l.testdata(c.file))
			if err != nil {
				return err
			}
			medians, err = race(l.rounds(7), diskHit, pycuda)
			stop()
			if err != nil {
				return err
			}
			l.add(row{"Disk hit in a running process, CUB", "PyCUDA's hit", medians[0], medians[1], timesAsFast(1000)})
		}
	}
	return nil
}

func manyEntries(ctx context.Context, l *lab) error {
	file := l.testdata("saxpy.cu")
	request, err := l.request("saxpy.cu")
	if err != nil {
		return err
	}
	sizes := []int{l.rounds(100_000), 100}
	faults := make([][]int64, len(sizes))
	var processes, calls []trial
	for i, size := range sizes {
		dir := l.path("cache")
		if err := fill(ctx, dir, size-2); err != nil {
			return err
		}
		if _, _, err := l.compile(ctx, dir, compiler.Compiled, file); err != nil {
			return err
		}
		c, err := compiler.New(compiler.Config{CacheDir: dir, Env: l.env, MemorySize: -1})
		if err != nil {
			return err
		}
		defer c.Close()
		if _, err := c.Compile(ctx, request); err != nil {
			return err
		}
		calls = append(calls, repeated(10, hit(ctx, c, request, compiler.Local)))
		processes = append(processes, func() (time.Duration, error) {
			state, elapsed, err := l.compile(ctx, dir, compiler.Local, file)
			if err == nil { // a child's peak RSS starts at its parent's, so count its pages instead
				faults[i] = append(faults[i], state.SysUsage().(*syscall.Rusage).Minflt)
			}
			return elapsed, err
		})
	}
	medians, err := race(l.rounds(101), append(processes, calls...)...)
	if err != nil {
		return err
	}
	work := "Hit among " + humanize.Comma(int64(sizes[0])) + " entries"
	l.add(
		row{
			fmt.Sprintf("%s, whole process (%d page faults)", work, median(faults[0])),
			fmt.Sprintf("among 100 (%d page faults)", median(faults[1])), medians[0], medians[1], atMost(1.5),
		},
		row{work + ", in a running process", "among 100", medians[2], medians[3], atMost(1.5)})
	return nil
}

// fill stores n records of the size of a small kernel.
func fill(ctx context.Context, path string, n int) error {
	dir := cache.NewDir(cache.DirConfig{Path: path})
	data := make([]byte, 3500)
	for range n {
		var key cache.Key
		rand.Read(key[:])
		if err := dir.Put(ctx, key, data); err != nil {
			return err
		}
	}
	return nil
}
