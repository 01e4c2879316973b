package manifest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/internal/app/document"
	"github.com/kernelc/kernelc/internal/base/atomicfile"
	"github.com/kernelc/kernelc/internal/base/lockfile"
	"github.com/kernelc/kernelc/internal/base/rawfs"
)

const (
	// staleAfter is how long the holder of the lock may be silent before it counts as dead.
	staleAfter = 5 * time.Second
	// giveUpAfter bounds the delay that recording adds to a request.
	giveUpAfter = time.Minute
)

// A Recorder adds requests to a manifest. Any number of goroutines, processes
// and nodes may record into one file: it is replaced whole, so it is valid at
// every moment, and it holds each request once.
type Recorder struct {
	path       string
	staleAfter time.Duration
	seen       sync.Map // Fingerprints of the requests that are recorded.
	writing    sync.Mutex
}

// NewRecorder returns a Recorder for an absolute path. It touches nothing yet.
func NewRecorder(path string) *Recorder {
	return &Recorder{path: path, staleAfter: staleAfter}
}

// Add records a request whose Dir is absolute or does not matter, and which has no FS.
// If it has both a File and that file's text as Source, a copy of the file is recorded.
func (r *Recorder) Add(req compiler.Request) error {
	if req.Emit == compiler.Preprocessed {
		return nil // It is no kernel.
	}
	if req.File != "" && req.Source != "" {
		var err error
		if req, err = r.withCopy(req); err != nil {
			return fmt.Errorf("cannot keep a copy of the source beside %s: %w", r.path, err)
		}
	}
	id := fingerprint(req)
	if _, repeat := r.seen.Load(id); repeat {
		return nil
	}
	r.writing.Lock()
	defer r.writing.Unlock()
	if err := r.add(req); err != nil {
		return fmt.Errorf("cannot record in %s: %w", r.path, inFile(r.path, err))
	}
	r.seen.Store(id, true)
	return nil
}

// withCopy puts a request's source into a directory beside the manifest, named after its text.
func (r *Recorder) withCopy(req compiler.Request) (compiler.Request, error) {
	sum := sha256.Sum256([]byte(req.Source))
	dir, name := fmt.Sprintf("%s.sources/%x", r.path, sum[:8]), filepath.Base(req.File)
	err := os.MkdirAll(dir, 0o777)
	if err == nil {
		err = atomicfile.WriteBytes(filepath.Join(dir, name), []byte(req.Source))
	}
	req.Dir, req.File, req.Source = dir, name, ""
	return req, err
}

// add returns only once it has read the request back from the file, so that a
// lock that was wrongly taken over costs a retry.
func (r *Recorder) add(req compiler.Request) error {
	parent, _ := filepath.Split(r.path)
	mkdir := func() error { return os.MkdirAll(parent, 0o777) }
	if err := mkdir(); err != nil {
		return err
	}
	dir, err := directoryOf(r.path)
	if err != nil {
		return err
	}
	item := newItem(req, dir)
	locker := lockfile.Locker{
		Sys: rawfs.Real(), Mkdir: mkdir, Remove: os.Remove, // Not RemoveAll: the directory is the user's.
		Wait: r.staleAfter, MaxPoll: 50 * time.Millisecond, Logger: slog.New(slog.DiscardHandler), WarnAfter: giveUpAfter,
	}
	ctx, cancel := context.WithTimeout(context.Background(), giveUpAfter)
	defer cancel()
	// Ranks mostly record the same request, so a waiter looks for it between tries.
	for lock := locker.Waiter(r.path + ".lock"); ctx.Err() == nil; {
		if saved, err := r.with(item, dir); err != nil || saved == nil {
			return err
		}
		release, err := lock.Try(ctx)
		if err != nil {
			return err
		}
		if release == nil {
			_ = lock.Pause(ctx) // Its error ends the loop.
			continue
		}
		saved, err := r.with(item, dir)
		if saved != nil {
			err = atomicfile.WriteBytes(r.path, saved)
		}
		release()
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("other processes held %s.lock for %v", r.path, giveUpAfter)
}

// with returns the manifest's bytes with item added, or nil if it is there.
func (r *Recorder) with(item item, dir string) ([]byte, error) {
	if info, err := os.Stat(r.path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	saved, err := document.ReadSaved(r.path, maxFileSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	text, err := added(document.Decode(saved), layoutFor(r.path), item, dir)
	if err != nil || text == "" {
		return nil, err
	}
	return document.Edit(saved, text)
}

// added returns a manifest's text with item added, or "" if it is there.
func added(text string, layout layout, item item, dir string) (string, error) {
	lines, recorded := layout.split(text)
	if !recorded {
		return insert(text, item, dir)
	}
	line := item.String()
	if slices.Contains(lines, line) {
		return "", nil
	}
	if text = layout.join(append(lines, line)); len(text) > maxFileSize || len(lines) >= maxRequests {
		return "", errors.New("it is as large as a manifest may be")
	}
	return text, nil
}

// insert adds item to a manifest that a person has written or edited, ahead of
// its first kernel, and leaves the rest of the text as it is.
func insert(text string, item item, dir string) (string, error) {
	item.Inherit = new(false)
	wanted, err := read(`{"kernels": [`+item.String()+`]}`, dir, Overrides{})
	if err != nil {
		return "", err
	}
	holds := func(text string) (bool, error) {
		requests, err := read(text, dir, Overrides{})
		id := fingerprint(wanted[0])
		return slices.ContainsFunc(requests, func(req compiler.Request) bool { return fingerprint(req) == id }), err
	}
	if held, err := holds(text); held || err != nil {
		return "", err
	}

	root, err := document.Parse(text)
	if err != nil {
		return "", err
	}
	list := field(root, "kernels")
	if list != nil && list.Kind == document.List {
		before, after := cutAt(text, list.Line, list.Column)
		switch rest, bracketed := strings.CutPrefix(after, "["); {
		case !bracketed:
			text = before + "- " + item.String() + "\n" + strings.Repeat(" ", list.Column-1) + after
		case len(list.Items) == 0:
			text = before + "[" + item.String() + rest
		default:
			text = before + "[" + item.String() + ", " + rest
		}
		if held, _ := holds(text); held {
			return text, nil
		}
	}
	return "", errors.New("its kernels are not a plain list; name a new file")
}

func cutAt(text string, line, column int) (before, after string) {
	for i, c := range text {
		switch {
		case line == 1 && column == 1:
			return text[:i], text[i:]
		case c == '\n':
			line--
		case line == 1:
			column--
		}
	}
	return text, ""
}
