package build

import (
	"crypto/sha256"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/entry"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// secondKeys holds the forms of a compile's second key. Each stands for the
// toolchain, the preprocessed text and the later stages' commands. They differ in
// how much they also say of the files behind that text:
//
//   - base says nothing, unless the code asks where it stands or the image records that;
//   - quoting adds the files that a log names, since a warning gives a line's number and may quote it;
//   - exact adds all files.
//
// An entry with warnings is found in two steps. The base key leads to the latest
// entry for the text, and its log tells which files the quoting key must cover.
type secondKeys struct {
	q           *Query
	seen        *cuda.Output
	base        wire.Digest
	exact       func() wire.Digest // reads all the files
	baseIsExact bool
}

func newSecondKeys(q *Query, seen *cuda.Output, key, exact [32]byte) *secondKeys {
	k := &secondKeys{q: q, seen: seen, baseIsExact: key == exact}
	all := slices.Sorted(maps.Keys(seen.Layout))
	k.exact = sync.OnceValue(func() wire.Digest { return k.with(exact, all, true) })
	switch {
	case k.baseIsExact:
		k.base = k.exact()
	case seen.AsksPosition:
		k.base = k.with(key, all, false)
	default:
		k.base = k.with(key, nil, false)
	}
	return k
}

// kin is mostly the same for queries that have the same second key, and mostly differs for others.
func (q *Query) kin(survey *inputs.Scan) wire.Digest {
	w := wire.Labelled("kin 2")
	w.Digest(q.Toolchain.ID())
	w.Strings(slices.Concat(q.Options.PastPreprocessor().Words(), q.Job.Archs, q.Job.Names, []string{path.Base(q.Job.Name), string(q.Job.Format)}))
	w.Uint(survey.Gist(&q.Job))
	return w.Sum()
}

// content stands for the text that the compiler would quote under a name.
func (k *secondKeys) content(name string) wire.Digest {
	job := &k.q.Job
	file, _ := k.q.Want.Tracker.Read(paths.Join(job.Dir, name)) // one that cannot be read is not quoted either
	var w wire.Writer
	w.Digest(file.Sum)
	w.Digest(sha256.Sum256(job.Headers[name]))
	if job.File == "" && (name == job.Name || name == job.SourcePath) {
		w.Digest(sha256.Sum256(job.Source))
	}
	return w.Sum()
}

// with adds the layout of some files to a key, and if written is set, their text.
func (k *secondKeys) with(key wire.Digest, files []string, written bool) wire.Digest {
	w := wire.Labelled("second key 2")
	w.Digest(k.q.Toolchain.ID())
	w.Digest(key)
	w.Bool(written)
	wire.List(&w, files, func(name string) {
		w.String(name)
		w.Digest(k.seen.Layout[name])
		if written {
			w.Digest(k.content(name))
		}
	})
	return w.Sum()
}

// quoting returns the key of an entry with a log. That is the base key if the log names no place.
func (k *secondKeys) quoting(log string) wire.Digest {
	places := placesIn(log)
	if len(places) == 0 || k.baseIsExact {
		return k.base
	}
	// A file is also named in the middle of a message, as where a template was instantiated.
	named := slices.DeleteFunc(slices.Sorted(maps.Keys(k.seen.Layout)), func(name string) bool {
		return !strings.Contains(log, path.Base(name))
	})
	for _, place := range places {
		if !slices.ContainsFunc(named, func(name string) bool { return path.Clean(name) == path.Clean(place) }) {
			return k.exact() // as for a log that was made in another directory
		}
	}
	return k.with(k.base, named, true)
}

// of returns the keys that should lead to an entry with a log. The last one
// decides it alone, even for a node that has no notes.
func (k *secondKeys) of(log string) []wire.Digest {
	keys := slices.Compact([]wire.Digest{k.base, k.quoting(log)})
	if len(keys) > 1 && k.q.unlisted() != "" {
		keys = append(keys, k.exact())
	}
	return keys
}

// find returns the entry that a fresh compile would give, or nil.
func (k *secondKeys) find(reuse func(*entry.Want) *entry.Entry) *entry.Entry {
	get := func(key wire.Digest) *entry.Entry {
		if reuse == nil {
			return nil
		}
		return reuse(&entry.Want{Request: key, Former: key, SearchPath: new(inputs.SearchPath), Tracker: k.q.Want.Tracker, Log: k.q.Want.Log})
	}
	e := get(k.base)
	if e != nil && k.quoting(e.Log) != k.base {
		e = get(k.quoting(e.Log))
	}
	if e == nil && !k.baseIsExact && k.q.unlisted() != "" {
		e = get(k.exact())
	}
	return e
}
