// Bench measures kernelc beside its peers in one run, and prints a Markdown table
// of medians, ratios and targets. Run it with `make bench`, or from the root of
// the repository:
//
//	go run ./bench [-quick] [-cpu] [-library NAME] [-kernelc PATH] [-nvcc PATH] [BENCHMARK...]
//
// The contenders of a row take turns, so that they meet the same noise, and each
// hit is checked to have been one. It exits 1 if a measurement fails; a missed
// target is only reported.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A benchmark adds rows to the table, or prints a section of its own.
type benchmark struct {
	name, about string
	run         func(context.Context, *lab)
}

func benchmarks() []benchmark {
	return []benchmark{
		{"process", "warm hits of a whole process, against ccache and sccache", processHits},
		{"library", "hits in a running process, against PyCUDA, os.ReadFile and SHA-256", libraryHits},
		{"cold", "a cold compile through nvcc, against plain nvcc", coldCompile},
		{"libraries", "misses and edited comments on Boost, Eigen, CUTLASS and Thrust, against plain nvcc", libraryMisses},
		{"headers", "kernelc's own work on 3,000 headers, against 300", manyHeaders},
		{"sigterm", "the time to end after SIGTERM", terminated},
		{"variants", "small variants with NVRTC on all cores, against nvcc under xargs", smallVariants},
		{"cub-batch", "the same for CUB variants that differ in a define", cubBatches},
		{"cute-batch", "the same for a CuTe kernel that indexes a tensor", cuteBatches},
		{"tile", "the same for one that cuts the tensor into tiles", tileBatches},
		{"transpose", "the same for one that transposes it through shared memory", transposeBatches},
		{"unrelated", "the same for heavy kernels that share no header prefix", unrelatedKernels},
		{"two-cores", "CUB variants on two cores, against nvcc under xargs", onTwoCores},
		{"cub", "CUB variants with NVRTC in the calling process, against plain nvcc", cubVariants},
		{"entries", "a hit among 100,000 entries, against one among 100", manyEntries},
		{"ranks", "16 MPI ranks and 8 kernels, against nvcc in each rank", coldRanks},
		{"waiting", "a compile while ranks wait for it, against one alone", waitingRanks},
		{"simulated", "rounds and bytes on 1,024 and 16,384 ranks in memory", program("The protocol at scale", "./bench/ranks")},
		{"dropin", "PyCUDA's hit through kernelc, against its own", dropIn},
		{"kernelcd", "the cache server, against nginx", program("The cache server", "./bench/kernelcd", "-entries=2000", "-rounds=1")},
		{"replica", "a warm replica of Redis, against a plain kernelcd", program("A replica of the cache server", "./bench/kernelcd -store=redis", "-entries=2000", "-rounds=9", "-duration=300ms")},
	}
}

var longRounds = flag.Int("rounds", 3, "how often to run each batch of variants, and each long compile")

func main() {
	log.SetFlags(0)
	var l lab
	flag.StringVar(&l.kernelc, "kernelc", "", "the `binary` to measure (default: build one)")
	flag.StringVar(&l.nvcc, "nvcc", "", "the nvcc `binary` to use (default: that of .tools/cuda13, or of the PATH)")
	flag.BoolVar(&l.quick, "quick", false, "take few samples, to see that everything runs")
	flag.BoolVar(&l.cpu, "cpu", false, "in the part libraries, count processor time, which a busy machine disturbs less")
	flag.StringVar(&l.library, "library", "", "in the part libraries, measure only the one with this `name`, such as Eigen")
	flag.Usage = func() {
		log.Print("usage: go run ./bench [-quick] [-cpu] [-library NAME] [-kernelc PATH] [-nvcc PATH] [BENCHMARK...]\n\n")
		for _, b := range benchmarks() {
			log.Printf("  %-10s %s", b.name, b.about)
		}
		log.Print("\n")
		flag.PrintDefaults()
	}
	flag.Parse()
	chosen := benchmarks()
	if flag.NArg() > 0 {
		chosen = slices.DeleteFunc(chosen, func(b benchmark) bool { return !slices.Contains(flag.Args(), b.name) })
		if len(chosen) != flag.NArg() {
			flag.Usage()
			os.Exit(2)
		}
	}
	if err := run(chosen, &l); err != nil {
		log.Fatal(err)
	}
}

func run(chosen []benchmark, l *lab) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := attempt(func() { l.open(ctx) }); err != nil {
		return err
	}
	defer os.RemoveAll(l.scratch)

	var failures []error
	for _, b := range chosen {
		start := time.Now()
		if err := attempt(func() { b.run(ctx, l) }); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", b.name, err))
		}
		if ctx.Err() != nil {
			break
		}
		log.Printf("%s: %s (%s)", b.name, b.about, time.Since(start).Round(time.Second))
	}
	fmt.Println(l.describe(context.WithoutCancel(ctx)))
	fmt.Print(table(l.rows), strings.Join(l.sections, ""))
	return errors.Join(failures...)
}

// program makes a benchmark of a command that measures and reports by itself.
// quickArgs are given to it under -quick.
func program(title, command string, quickArgs ...string) func(context.Context, *lab) {
	return func(ctx context.Context, l *lab) {
		argv := strings.Fields("go run " + command)
		if l.quick {
			argv = append(argv, quickArgs...)
		}
		l.section(ctx, title, argv...)
	}
}
