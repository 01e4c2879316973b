package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// peakOfWorkers runs a trial, and returns the most memory that all of kernelc's workers
// held together meanwhile, in bytes. Looking slows them, so the trial's time is of no use.
func peakOfWorkers(run trial) (peak int64) {
	done := make(chan error)
	go func() { done <- attempt(func() { run() }) }()
	for {
		select {
		case err := <-done:
			check(err)
			return peak
		case <-time.After(50 * time.Millisecond):
			peak = max(peak, memoryOfWorkers())
		}
	}
}

// memoryOfWorkers counts a page that several of them share once.
func memoryOfWorkers() (total int64) {
	names, _ := filepath.Glob("/proc/[0-9]*/comm") // the pattern is valid
	for _, name := range names {
		if comm, _ := os.ReadFile(name); string(comm) == "kernelc-worker\n" {
			sums, _ := os.ReadFile(filepath.Dir(name) + "/smaps_rollup") // it may have ended
			_, rest, _ := bytes.Cut(sums, []byte("\nPss:"))
			var kib int64
			_, _ = fmt.Sscan(string(rest), &kib)
			total += kib << 10
		}
	}
	return total
}
