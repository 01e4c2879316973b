// Kernelcd compares the GET rates of two cache servers with the same records, on
// loopback: kernelcd and nginx, or with -store a warm replica and a plain kernelcd.
//
// It exits 1 if there was an error, if the first server took 512 MiB besides
// mapped files, or if it reached less than half of nginx's rate or nine tenths of
// a plain kernelcd's.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"
)

const (
	targetOfNginx = 0.5
	targetOfPlain = 0.9
	targetMemory  = 512 << 20
)

var (
	entries  = flag.Int("entries", 100_000, "records in each server")
	clients  = flag.Int("clients", 256, "connections at once")
	rounds   = flag.Int("rounds", 21, "turns that each server gets")
	duration = flag.Duration("duration", time.Second, "length of a turn")
	store    = flag.String("store", "", "measure a replica of this kind of store: redis or s3")
	binary   = flag.String("kernelcd", "", "the server to measure (default: build one)")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench/kernelcd:", err)
		os.Exit(1)
	}
}

func run() error {
	if *entries < 1 || *clients < 1 || *rounds < 1 || *duration <= 0 {
		return errors.New("-entries, -clients, -rounds and -duration must be above zero")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "kernelcd-bench")
	if err != nil {
		return err
	}
	l := &lab{dir: dir, kernelcd: *binary}
	defer l.close()
	if l.kernelcd == "" {
		if err := l.build(ctx); err != nil {
			return err
		}
	}

	plain, err := l.startKernelcd(ctx, "kernelcd", nil)
	if err != nil {
		return err
	}
	if *store != "" {
		replica, err := l.startReplica(ctx, *store)
		if err != nil {
			return err
		}
		return compare(ctx, replica, plain, targetOfPlain)
	}
	peer, err := l.startNginx()
	if err != nil {
		return err
	}
	return compare(ctx, plain, peer, targetOfNginx)
}

func compare(ctx context.Context, subject, peer contender, target float64) error {
	peak := watchMemory(subject.pid)
	records, err := fill(ctx, *entries, subject.url, peer.url)
	if err != nil {
		return err
	}
	// The servers take short turns, and go first in turn, so that a change in the
	// machine's load meets both.
	ours, theirs := &tally{contender: subject}, &tally{contender: peer}
	var ratios []float64
	for round, order := 0, []*tally{ours, theirs}; round < *rounds; round++ {
		for _, t := range order {
			t.add(hammer(ctx, t.url, records, *clients, *duration))
		}
		ratios = append(ratios, ours.rates[round]/theirs.rates[round])
		slices.Reverse(order)
	}
	memory := peak()
	if err := ctx.Err(); err != nil {
		return err
	}

	ratio := quantile(ratios, 0.5)
	fmt.Printf("%d entries of 2 to 10 KiB, %d clients, %d cores shared with the clients, median of %d turns of %v\n",
		*entries, *clients, runtime.NumCPU(), *rounds, *duration)
	fmt.Printf("%-9s %7.0f GET/s  %d errors  %d MiB besides mapped files (target: under %d)\n",
		ours.name, quantile(ours.rates, 0.5), len(ours.failures), memory>>20, targetMemory>>20)
	fmt.Printf("%-9s %7.0f GET/s  %d errors\n", theirs.name, quantile(theirs.rates, 0.5), len(theirs.failures))
	fmt.Printf("ratio     %7.2f (target: at least %.2f), and from %.2f to %.2f in half of the rounds\n",
		ratio, target, quantile(ratios, 0.25), quantile(ratios, 0.75))
	if len(ours.failures)+len(theirs.failures) > 0 || memory == 0 || memory >= targetMemory || ratio < target {
		return errors.Join(errors.New("a target was missed"), cmp.Or(ours.failures...), cmp.Or(theirs.failures...))
	}
	return nil
}

// A tally sums up one server's turns.
type tally struct {
	contender
	rates    []float64
	failures []error
}

func (t *tally) add(rate float64, failures []error) {
	t.rates = append(t.rates, rate)
	t.failures = append(t.failures, failures...)
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}
