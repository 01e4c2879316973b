package nvrtc

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
	"github.com/kernelc/kernelc/internal/nvidia/pch"
)

// A split is a unit in two parts: a prefix to precompile, and the rest.
type split struct {
	job    *cuda.Job
	whole  unit
	prefix string
	// moved are the defines that come after the prefix, so that its header serves all their values.
	moved []define
}

// options returns the unit's options without the moved defines.
func (s *split) options() []string {
	return slices.DeleteFunc(slices.Clone(s.whole.options), func(option string) bool {
		return slices.ContainsFunc(s.moved, func(d define) bool { return d.option == option })
	})
}

// key covers all that the meaning of the prefix depends on, but for files on disk.
func (s *split) key() wire.Digest {
	w := wire.Labelled("prefix 2")
	if s.job.File != "" { // text has no directory but Headers
		w.String(s.job.Dir)
	}
	if s.whole.debug {
		w.String(s.whole.name)
	}
	w.Bytes(fmt.Appendf(nil, "%q %q %q %q %q", path.Dir(s.whole.name), s.whole.implicit, s.prefix, s.options(), s.job.Headers))
	return w.Sum()
}

// withPCH returns the unit with the options that make or use a header.
func (s *split) withPCH(verb string) unit {
	u := s.whole
	// Instantiating ahead slows the first variant, and was not seen to speed the others.
	u.options = append(s.options(), verb+pchPath, "--pch-messages=false", "--instantiate-templates-in-pch=false")
	return u
}

// first returns the unit that makes the header. Once that is written, a missing file
// stops NVRTC, which would else make code for it while other workers wait.
func (s *split) first() unit {
	u := s.withPCH("--create-pch=")
	u.source, u.names = s.prefix+"#pragma nv_hdrstop\n"+canary+includeEnd, nil
	return u
}

const includeEnd = `#include "` + endPath + "\"\n"

// second returns the unit that uses it.
func (s *split) second() unit {
	u := s.withPCH("--use-pch=")
	for _, d := range s.moved {
		u.defines += d.line
	}
	if u.defines != "" {
		u.source = fmt.Sprintf("%s#include %q\n#line %d\n%s", s.prefix, definesPath, strings.Count(s.prefix, "\n")+1, u.source[len(s.prefix):])
	}
	return u
}

// A header is a precompiled prefix. Only checked ever changes.
type header struct {
	key  wire.Digest
	file *os.File
	size int64
	// trace and identifiers are what the prefix saw of the disk, and the names that it used.
	trace       trace
	identifiers nameSet
	// checked is the status of the trace's files when they were last found to be the same.
	checked atomic.Pointer[wire.Digest]
}

// holds reports whether the prefix would see the same now. A worker reads the
// files again only if their status has changed, which saves a CUB variant a twentieth of its time.
func (h *header) holds(ctx context.Context) bool {
	status := pch.From(ctx).Status
	if status == nil {
		return h.trace.holds()
	}
	now, stable := status(h.trace.tried())
	if checked := h.checked.Load(); checked != nil && *checked == now {
		return true
	}
	same := h.trace.holds()
	if same && stable && h.stillHas(ctx, now) {
		h.checked.Store(&now)
	}
	return same
}

// stillHas shows that a check saw the state that a status from before it stands for.
func (h *header) stillHas(ctx context.Context, status wire.Digest) bool {
	now, _ := pch.From(ctx).Status(h.trace.tried())
	return now == status
}

func (h *header) codeFacts(c *wire.Coder) {
	h.trace.code(c)
	c.String((*string)(&h.identifiers))
}

// precompile makes the header of s, in a file without a name. The header is nil if
// it would not give a plain compile's result.
func (l *Library) precompile(ctx context.Context, s *split) (*header, result, error) {
	fd, err := unix.MemfdCreate("kernelc-pch", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, result{}, err
	}
	h, u := &header{key: s.key(), file: os.NewFile(uintptr(fd), pchPath)}, s.first()
	r, err := l.runWith(ctx, s.job, u, h)
	r.log = beforeEnd(r.log)
	var status unix.Stat_t
	if err == nil {
		err = unix.Fstat(fd, &status)
	}
	// A compile through the header would lose a warning that parsing it gave.
	if err != nil || !r.pchCreated || r.needsPlain || len(diagnostic.Parse(r.log)) > 0 {
		h.file.Close()
		return nil, r, err
	}
	// The source itself is looked up but not read, and the next has another name.
	if self := newView(ctx, s.job, nil).absolute(u.name); !r.trace.files[self].opened {
		delete(r.trace.files, self)
	}
	h.size, h.trace, h.identifiers = status.Size, r.trace, r.identifiers
	return h, r, nil
}

// beforeEnd returns the log of a first unit without the error that it ends in by design.
func beforeEnd(log string) string {
	if at := strings.LastIndex(log, `open source file "`+endPath); at >= 0 {
		return log[:strings.LastIndexByte(log[:at], '\n')+1]
	}
	return log
}

// runWith compiles a unit that makes or uses h.
func (l *Library) runWith(ctx context.Context, job *cuda.Job, u unit, h *header) (result, error) {
	inUse := pch.From(ctx).InUse
	inUse(h.key)
	defer inUse(wire.Digest{})
	return l.runUnit(ctx, job, u, h.file)
}
