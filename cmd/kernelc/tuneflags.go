package main

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/tuning/record"
)

type tuneFlags struct {
	budget  record.Effort
	problem record.Problem
	report  string
}

func (f *tuneFlags) setBudget(text string) error {
	if n, err := strconv.Atoi(text); err == nil && n > 0 {
		f.budget = record.Effort{Variants: n}
	} else if d, err := time.ParseDuration(text); err == nil && d > 0 {
		f.budget = record.Effort{Time: d}
	} else {
		return errors.New("give a time such as 90s or 2m, or a number of variants such as 200")
	}
	return nil
}

func (f *tuneFlags) addSizes(text string) error {
	if f.problem == nil {
		f.problem = record.Problem{}
	}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		name, value, _ := strings.Cut(pair, "=")
		size, err := strconv.Atoi(value)
		if err != nil || size < 0 {
			return fmt.Errorf("%s is not a name and a size, such as N=4096", pair)
		}
		f.problem[name] = size
	}
	return nil
}

// checkSizes compares the value of --problem with one of a manifest's problems.
func checkSizes(asked, listed record.Problem) error {
	if got, want := slices.Sorted(maps.Keys(asked)), slices.Sorted(maps.Keys(listed)); !slices.Equal(got, want) {
		return usagef("--problem has the sizes %q, but the manifest's problems have %q", got, want)
	}
	return nil
}

// checkReport refuses before a search the commonest paths that could not be written after it.
func (s *session) checkReport(path, manifest string) error {
	switch {
	case path == "" || !s.speaks():
		return nil
	case isManifest(path) || hasExtension(path, ".cu", ".cuh", ".npy"):
		return usagef("--report %s: that is the name of an input; name a file such as report.html", path)
	case unix.Access(path, unix.W_OK) != nil:
		if err := unix.Access(filepath.Dir(path), unix.W_OK); err != nil {
			return usagef("--report %s: %w", path, err)
		}
	}
	return s.checkOutput(path, false, false, manifest)
}
