package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/kernelc/kernelc/compiler"
)

// tree writes a source that includes n headers, thirty in each include directory.
func (l *lab) tree(n int) compiler.Request {
	const perDir = 30
	root := l.path("tree")
	req := compiler.Request{File: root + "/k.cu", Arch: arch, Backend: compiler.NVCC}
	var source strings.Builder
	for i := range n {
		dir := fmt.Sprintf("%s/d%d", root, i/perDir)
		if i%perDir == 0 {
			req.Include = append(req.Include, dir)
		}
		fmt.Fprintf(&source, "#include <h%d.h>\n", i)
		check(os.MkdirAll(dir, 0o755))
		writeFile(fmt.Sprintf("%s/h%d.h", dir, i), fmt.Sprintf("#pragma once\nconstexpr int c%d = %[1]d;\n", i))
	}
	source.WriteString("extern \"C\" __global__ void k(int *x) { *x = c1 + V; }\n")
	writeFile(req.File, source.String())
	return req
}

// spent returns the processor time of this process without its children, and the bytes that it has allocated.
func spent() (time.Duration, uint64) {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a wrong argument
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), memory.TotalAlloc
}

func manyHeaders(ctx context.Context, l *lab) {
	cfg := compiler.Config{CacheDir: l.path("cache"), Env: l.env}
	var trials []trial
	var allocated [2][]uint64
	for i, n := range []int{3000, 300} {
		req := l.tree(n)
		trials = append(trials, func() time.Duration {
			req.Defines = []string{fmt.Sprint("V=", len(allocated[i]))}
			c := must(compiler.New(cfg)) // which, like a new process, has read no header
			defer c.Close()
			must(c.Toolchain(ctx, compiler.NVCC))
			timeBefore, bytesBefore := spent()
			hit(ctx, c, req, compiler.Compiled)()
			timeAfter, bytesAfter := spent()
			allocated[i] = append(allocated[i], bytesAfter-bytesBefore)
			hit(ctx, c, req, compiler.Memory)()
			return timeAfter - timeBefore
		})
	}
	medians := race(l.rounds(5), trials...)
	l.add(row{"kernelc's own time for a miss on 3,000 headers in 100 directories", "300 in 10", medians[0], medians[1], atMost(12)})
	many, few := median(allocated[0]), median(allocated[1])
	l.sections = append(l.sections, fmt.Sprintf("\nA miss on 3,000 headers allocates %s, and one on 300 %s: %s times as much, where the target is at most 12.\n",
		humanize.IBytes(many), humanize.IBytes(few), figure(float64(many)/float64(few))))
}

// terminated sends SIGTERM at moments that are spread over a whole compile of
// Boost.MPL with 3,000 further headers, and reports the slowest exit.
func terminated(ctx context.Context, l *lab) {
	req := l.tree(3000)
	argv := []string{l.kernelc, "compile", "--arch", arch, "-o", outputFile, req.File, "-D", "V=1", "-I", l.root + "/.tools/boost/include"}
	for _, dir := range req.Include {
		argv = append(argv, "-I", dir)
	}
	argv = append(argv, "--", "-include", "boost/mpl/vector.hpp")
	cold := func() []string { return []string{"KERNELC_CACHE_DIR=" + l.path("cache")} }
	whole := l.process(ctx, cold(), argv...)()
	var slowest time.Duration
	moments := l.rounds(20)
	for i := range moments {
		cmd := l.command(ctx, cold(), argv...)
		check(cmd.Start())
		time.Sleep(whole * time.Duration(2*i+1) / time.Duration(2*moments))
		sent := time.Now()
		check(cmd.Process.Signal(syscall.SIGTERM))
		_ = cmd.Wait() // it was told to fail, unless it had just finished
		slowest = max(slowest, time.Since(sent))
	}
	l.add(row{fmt.Sprintf("The slowest exit after SIGTERM, at %d moments of a compile", moments), "the limit", slowest, time.Second, atMost(1)})
}
