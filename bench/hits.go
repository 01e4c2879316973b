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

func processHits(ctx context.Context, l *lab) {
	sccacheHit, stop := startSccache(ctx, l)
	defer stop()
	for _, c := range []struct {
		work, file string
		target     target
	}{
		{"Warm hit, whole process, no includes", l.testdata("saxpy.cu"), atMost(0.8)},
		{"Warm hit, whole process, CUB", l.testdata("reduce_cub.cu"), atMost(0.5)},
	} {
		dir := l.path("cache")
		l.compile(ctx, dir, compiler.Compiled, c.file)
		ours := func() time.Duration {
			_, elapsed := l.compile(ctx, dir, compiler.Local, c.file)
			return elapsed
		}
		medians := race(l.rounds(201), ours, ccacheHit(ctx, l, c.file))
		l.add(row{c.work, "ccache direct hit", medians[0], medians[1], c.target})

		medians = race(l.rounds(5), ours, sccacheHit(c.file))
		l.add(row{c.work, "sccache hit", medians[0], medians[1], target{}})
	}
}

// hit is the work of one request, which fails unless the artifact has the given origin.
func hit(ctx context.Context, c *compiler.Compiler, request compiler.Request, want compiler.Origin) func() {
	return func() {
		if artifact := must(c.Compile(ctx, request)); artifact.Origin != want {
			check(fmt.Errorf("want origin %s, got %s", want, artifact.Origin))
		}
	}
}

// batchHit is the work of a batch that repeats a request, which must be in memory.
func batchHit(ctx context.Context, c *compiler.Compiler, request compiler.Request, size int) func() {
	batch := compiler.Batch{Requests: slices.Repeat([]compiler.Request{request}, size)}
	return func() {
		for _, r := range c.CompileAll(ctx, batch) {
			if r.Err != nil || r.Artifact.Origin != compiler.Memory {
				check(errors.Join(errors.New("a batch had no hit in memory"), r.Err))
			}
		}
	}
}

func (l *lab) request(name string) compiler.Request {
	return compiler.Request{Source: string(must(os.ReadFile(l.testdata(name)))), Arch: arch}
}

func libraryHits(ctx context.Context, l *lab) {
	dir := l.path("cache")
	disk := must(compiler.New(compiler.Config{CacheDir: dir, Env: l.env, MemorySize: -1}))
	defer disk.Close()
	memory := must(compiler.New(compiler.Config{CacheDir: dir, Env: l.env}))
	defer memory.Close()

	for _, c := range []struct{ kind, file string }{{"no includes", "saxpy.cu"}, {"CUB", "reduce_cub.cu"}} {
		request := l.request(c.file)
		artifact := must(memory.Compile(ctx, request))
		cubin, source := l.path("kernel.cubin"), []byte(request.Source)
		check(os.WriteFile(cubin, artifact.Image, 0o644))
		diskHit := repeated(10, hit(ctx, disk, request, compiler.Local))
		var digest [sha256.Size]byte
		medians := race(l.rounds(1001),
			diskHit,
			repeated(10, func() { must(os.ReadFile(cubin)) }),
			repeated(200, hit(ctx, memory, request, compiler.Memory)),
			repeated(200, func() { digest = sha256.Sum256(source) }))
		runtime.KeepAlive(digest)
		l.add(row{"Disk hit in a running process, " + c.kind, "os.ReadFile of the cubin", medians[0], medians[1], atMost(10)},
			row{"Memory hit, " + c.kind, "SHA-256 of the source", medians[2], medians[3], target{factor: 3, slack: time.Microsecond}})

		if c.kind == "CUB" {
			const size = 256
			medians = race(l.rounds(201), repeated(1, batchHit(ctx, memory, request, size)), repeated(size, hit(ctx, memory, request, compiler.Memory)))
			l.add(row{"Memory hit in a batch of 256, CUB", "a call of its own", medians[0] / size, medians[1], atMost(2)})

			pycuda, stop := startPyCUDA(ctx, l, l.testdata(c.file))
			defer stop()
			pycuda() // lets the first compile end before anything is timed
			medians = race(l.rounds(7), diskHit, pycuda)
			l.add(row{"Disk hit in a running process, CUB", "PyCUDA's hit", medians[0], medians[1], timesAsFast(1000)})
		}
	}
}

func manyEntries(ctx context.Context, l *lab) {
	file, request := l.testdata("saxpy.cu"), l.request("saxpy.cu")
	sizes := []int{l.rounds(100_000), 100}
	faults := make([][]int64, len(sizes))
	var processes, calls []trial
	for i, size := range sizes {
		dir := l.path("cache")
		fill(ctx, dir, size-2)
		l.compile(ctx, dir, compiler.Compiled, file)
		c := must(compiler.New(compiler.Config{CacheDir: dir, Env: l.env, MemorySize: -1}))
		defer c.Close()
		must(c.Compile(ctx, request))
		calls = append(calls, repeated(10, hit(ctx, c, request, compiler.Local)))
		processes = append(processes, func() time.Duration {
			state, elapsed := l.compile(ctx, dir, compiler.Local, file)
			// A child's peak RSS starts at its parent's, so count its pages instead.
			faults[i] = append(faults[i], state.SysUsage().(*syscall.Rusage).Minflt)
			return elapsed
		})
	}
	medians := race(l.rounds(101), append(processes, calls...)...)
	work := "Hit among " + humanize.Comma(int64(sizes[0])) + " entries"
	l.add(
		row{
			fmt.Sprintf("%s, whole process (%d page faults)", work, median(faults[0])),
			fmt.Sprintf("among 100 (%d page faults)", median(faults[1])), medians[0], medians[1], atMost(1.5),
		},
		row{work + ", in a running process", "among 100", medians[2], medians[3], atMost(1.5)})
}

// fill stores n records of the size of a small kernel.
func fill(ctx context.Context, path string, n int) {
	dir := cache.NewDir(cache.DirConfig{Path: path})
	data := make([]byte, 3500)
	for range n {
		var key cache.Key
		rand.Read(key[:])
		check(dir.Put(ctx, key, data))
	}
}
