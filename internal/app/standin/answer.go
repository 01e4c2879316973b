package standin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/kernelc/kernelc/compiler"
	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/app/notes"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
)

// refusal begins the log of a compile that the settings forbid.
const refusal = "kernelc: "

// A server turns the library's requests into those of a Compiler.
type server struct {
	compiler *compiler.Compiler
	log      *slog.Logger
	notes    *notes.Store
	warning  sync.Once
}

// answer calls send once. After that it may go on to store what was compiled, even if ctx ends.
func (s *server) answer(ctx context.Context, data []byte, send func(*reply)) {
	r, err := decodeRequest(data)
	if err != nil {
		send(s.passOn(ctx, "a program", notes.Fault, err))
		return
	}
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	detach := context.AfterFunc(ctx, cancel)
	defer detach()

	var once sync.Once
	final := s.compile(nvrtccall.WithEarly(work, func(out *cuda.Output) {
		if early, err := r.serve(out.Image, out.Symbols); err == nil {
			detach()
			once.Do(func() { send(early) })
		}
	}), r)
	once.Do(func() { send(final) })
}

func (s *server) compile(ctx context.Context, r *request) *reply {
	name := r.programName()
	if variable := nvrtccall.Variable(r.env); variable != "" {
		return s.passOn(ctx, name, notes.Variable, fmt.Errorf("the variable %s is set", variable))
	}
	req, err := r.translate()
	if err != nil {
		return s.passOn(ctx, name, notes.Usage, err)
	}

	artifact, err := s.compiler.Compile(ctx, req)
	if errors.Is(err, compiler.ErrNotCached) || errors.Is(err, compiler.ErrTimeout) {
		// The user's own settings forbid what the real library would do.
		return &reply{verdict: refused, results: map[string][]byte{logKind: []byte(refusal + err.Error() + "\n\x00")}}
	}
	if err != nil {
		return s.passOn(ctx, name, notes.ReasonOf(err), err)
	}
	answer, err := r.serve(artifact.Image, artifact.Symbols)
	if err != nil {
		return s.passOn(ctx, name, notes.Fault, err)
	}
	s.log.Info("served", "name", name, "origin", artifact.Origin)
	return answer
}

func (r *request) programName() string { return cmp.Or(r.name, nvrtccall.DefaultName) }

// serve returns the reply that holds a call's encoded outputs and its lowered names.
func (r *request) serve(image []byte, symbols map[string]string) (*reply, error) {
	outputs, err := nvrtccall.Decode(image)
	if err != nil {
		return nil, err
	}
	answer := &reply{verdict: served, results: map[string][]byte{logKind: []byte(outputs.LogFor(r.programName()))}, lowered: map[string][]byte{}}
	maps.Copy(answer.results, outputs.Images)
	for expression, symbol := range symbols {
		answer.lowered[expression] = []byte(symbol + "\x00")
	}
	return answer, nil
}

func (r *request) translate() (compiler.Request, error) {
	req := compiler.Request{
		Backend: compiler.NVRTC, Options: nvrtccall.Words(r.library, r.options),
		Name: r.name, Source: r.source, Dir: r.dir, Names: r.expressions, Headers: map[string]string{},
	}
	switch {
	case r.obstacle != "":
		return req, errors.New(r.obstacle)
	case !filepath.IsAbs(r.dir):
		return req, errors.New("the working directory is gone")
	}
	for i, name := range r.headerNames { // NVRTC makes no program that has one name twice
		req.Headers[name] = r.headers[i]
	}
	return req, nil
}

// passOn leaves a compile to the real library. It warns once if the cause is not in the program.
func (s *server) passOn(ctx context.Context, name string, reason notes.Reason, cause error) *reply {
	if ctx.Err() == nil {
		s.notes.CountPassedOn(reason)
		s.log.Info("passed on to NVRTC", "name", name, "reason", reason, "why", cause)
		if reason == notes.Toolchain || reason == notes.Fault {
			s.warning.Do(func() { s.log.Warn("NVRTC compiles without the cache", "name", name, "why", cause) })
		}
	}
	return &reply{verdict: passedOn}
}

// recordedDir replaces a throw-away directory in a manifest.
const recordedDir = "/nonexistent"

// recordable returns a request that is the same in each rank and run, if the program's name
// is in a directory that is gone, or that holds nothing but the program.
func recordable(req compiler.Request) compiler.Request {
	dir, base := nvrtccall.NameDir(req.Name), filepath.Base(req.Name)
	if dir == "" {
		return req
	}
	entries, _ := os.ReadDir(dir) // no header is found in one that cannot be read
	if !slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return entry.Name() != base }) {
		req.Name = recordedDir + "/" + base
	}
	return req
}
