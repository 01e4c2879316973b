package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/manifest"
	"github.com/kernelc/kernelc/internal/base/errs"
)

// A manifestLoader returns the requests of a manifest, as manifest.Load does.
type manifestLoader func(path string, o manifest.Overrides) ([]compiler.Request, error)

// expandTargets returns the distinct requests that manifests, sources and
// directories of sources stand for.
func (s *session) expandTargets(load manifestLoader, targets []string, o manifest.Overrides) ([]compiler.Request, error) {
	var all []compiler.Request
	for _, target := range targets {
		found, err := expandTarget(load, target, o)
		if err != nil {
			return nil, errs.Invalid(err)
		}
		all = append(all, found...)
	}
	return s.withArchs(all)
}

// splitTargets is expandTargets, but leaves the kernels that have a tune section unexpanded.
func (s *session) splitTargets(targets []string, o manifest.Overrides) (tunables []*manifest.Tunable, _ []compiler.Request, _ error) {
	requests, err := s.expandTargets(func(path string, o manifest.Overrides) ([]compiler.Request, error) {
		found, others, err := manifest.LoadTunable(path, o)
		tunables = append(tunables, found...)
		return others, err
	}, targets, o)
	return tunables, requests, err
}

// withArchs gives the requests that name no target those of this node's GPUs.
func (s *session) withArchs(found []compiler.Request) (_ []compiler.Request, err error) {
	requests := []compiler.Request{}
	for _, req := range found {
		archs := []string{req.Arch}
		if lacksArch(req) {
			if archs, err = s.defaultArchs(req.Emit); err != nil {
				return nil, err
			}
		}
		for _, req.Arch = range archs {
			requests = append(requests, req)
		}
	}
	return manifest.Distinct(requests), nil
}

func expandTarget(load manifestLoader, target string, o manifest.Overrides) ([]compiler.Request, error) {
	if info, err := os.Stat(target); err == nil && info.IsDir() {
		return expandDir(target, o)
	}
	if hasExtension(target, ".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx") {
		return manifest.Source(target, o), nil
	}
	return load(target, o)
}

// expandDir takes every .cu file below dir, but for hidden ones.
func expandDir(dir string, o manifest.Overrides) ([]compiler.Request, error) {
	var requests []compiler.Request
	prefix := strings.TrimSuffix(dir, "/") + "/"
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		hidden := path != "." && strings.HasPrefix(entry.Name(), ".")
		switch {
		case err != nil:
			return usagef("cannot list %s: %w", dir, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && hasExtension(path, ".cu"):
			requests = append(requests, manifest.Source(strings.TrimPrefix(prefix+path, "./"), o)...)
		}
		return nil
	})
	if err == nil && len(requests) == 0 {
		err = usagef("there is no .cu file in %s; name a manifest or a source", dir)
	}
	return requests, err
}

func isManifest(path string) bool { return hasExtension(path, ".yaml", ".yml", ".json") }

func hasExtension(path string, extensions ...string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(path)))
}
