package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/kernelc/kernelc/internal/base/atomicfile"
	"github.com/kernelc/kernelc/internal/base/errs"
	"github.com/kernelc/kernelc/internal/base/machine"
	"github.com/kernelc/kernelc/internal/base/timeline"
)

// checkTrace refuses, before any work is done, a path that could not or should not take the timeline.
func (s *session) checkTrace(path string, targets []string) error {
	// `--trace a.cu b.cu`, with the file forgotten, must not cost a source.
	if hasExtension(path, ".yaml", ".yml", ".cu", ".cuh") {
		return usagef("%s is the name of a manifest or a source; --trace takes the file to write, such as trace.json", path)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() && path != stdio {
		return usagef("%s is a directory; --trace takes the file to write, such as trace.json", path)
	}
	if _, err := os.Stat(filepath.Dir(path) + "/"); err != nil {
		return usagef("cannot write %s: %w", path, err)
	}
	return s.checkOutput(path, s.json, false, targets...)
}

// startTrace records a timeline under the context that it returns, if rank 0 has a path
// for one. finish writes it there. Every rank must call both.
func (s *session) startTrace(ctx context.Context, path string) (_ context.Context, finish func() error) {
	if s.failure != nil {
		path = ""
	}
	if s.job != nil {
		path = string(s.job.bcast(ctx, []byte(path)))
	}
	if path == "" {
		return ctx, func() error { return nil }
	}
	recorder := new(timeline.Recorder)
	traced := timeline.With(ctx, recorder, "main")
	timeline.Add(traced, timeline.Span{Name: "prepare", Start: s.began, End: timeline.Now()})
	end := timeline.Step(traced, "warm")
	return traced, func() error {
		end()
		return s.writeTrace(path, s.gatherTrace(ctx, recorder))
	}
}

// gatherTrace returns the records of all ranks on rank 0.
func (s *session) gatherTrace(ctx context.Context, recorder *timeline.Recorder) []timeline.Process {
	mine := timeline.Process{Name: "kernelc", Host: machine.Name(), Spans: recorder.Spans(), Met: timeline.Now()}
	if s.job == nil {
		return []timeline.Process{mine}
	}
	// Ranks that have slept in one barrier leave it far apart, but are awake for the next.
	s.job.barrier(ctx)
	s.job.barrier(ctx)
	mine.Name, mine.Met = fmt.Sprint("rank ", s.job.rank()), timeline.Now()
	return gather(ctx, s.job, mine)
}

func (s *session) writeTrace(path string, processes []timeline.Process) error {
	fill := func(w io.Writer) error { return timeline.Write(w, processes) }
	switch {
	case len(processes) == 0:
		return nil
	case path == stdio:
		return fill(s.stdout)
	}
	return errs.Invalid(atomicfile.Write(path, fill))
}
