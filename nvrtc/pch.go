package nvrtc

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/diagnostic"
)

const (
	// pchHeapSize is address space, of which CUB's block algorithms fill a sixth.
	pchHeapSize = 1 << 30
	// heavyHeaders is the amount of text from which precompiling pays. The fp16 and
	// bf16 headers together are less, and any part of CUB is more.
	heavyHeaders = 1 << 20
	// A precompiled header lives in memory, and takes 180 MB for CUB.
	maxPCHBytes = 1 << 30
	maxPrefixes = 256
)

// An Outlook says whether variants of a job will follow it. Precompiling CUB's
// headers adds about a second to one compile, and takes two off each later one.
type Outlook int

const (
	// Unknown precompiles on a guess, unless an earlier guess has yet to pay.
	Unknown Outlook = iota
	// Alone precompiles only headers that were seen before.
	Alone
	// Variants precompiles at once.
	Variants
)

// A prefixCache remembers how sources began, and holds the precompiled headers.
// They are files without a name, so nobody else sees them and they go with the
// process, however it ends.
type prefixCache struct {
	mu     sync.Mutex
	recent []*prefix // most recent last
	guess  *prefix   // precompiled on a guess, and not asked for since
	closed bool
}

// A prefix is the leading #include lines of some sources, with everything else
// that their meaning depends on.
type prefix struct {
	key [sha256.Size]byte
	// turn is held while the header is made, so that a batch makes it once.
	turn chan struct{}

	// Guarded by prefixCache.mu.
	asked   int
	verdict verdict
	file    *os.File
	size    int64
	trace   trace
}

type verdict int

const (
	unseen verdict = iota
	worthwhile
	useless // light, or impossible to precompile
)

// compileWithPrefix compiles u, through a precompiled header where that pays. The
// result is the same either way: any trouble leads to a plain compile.
func (l *Library) compileWithPrefix(ctx context.Context, job *cuda.Job, u unit, outlook Outlook) (result, error) {
	text := includePrefix(u.source)
	if text == "" || l.api.pchStatus == 0 {
		return l.runUnit(ctx, job, u, nil)
	}
	p := l.prefixes.find(prefixKey(job, u, text))
	select {
	case p.turn <- struct{}{}:
	case <-ctx.Done():
		return result{}, context.Cause(ctx)
	}
	state := l.prefixes.get(p)
	if state.file != nil && !state.trace.holds() {
		l.prefixes.update(p, func() {
			p.drop()
			p.verdict = unseen
		})
		state = l.prefixes.get(p)
	}
	if state.file == nil && (state.verdict == worthwhile || state.verdict == unseen && namesHeavyLibrary(text) && l.prefixes.expects(p, outlook)) {
		l.precompile(ctx, job, unit{name: u.name, source: text, options: u.options, implicit: u.implicit}, p)
		state = l.prefixes.get(p)
	}
	<-p.turn

	if state.file != nil {
		with := u
		with.options = pchOptions(u.options, "--use-pch=")
		r, err := l.runUnit(ctx, job, with, state.file)
		if err != nil || r.status == success && !strings.Contains(r.log, pchPath) {
			l.logger.Debug("used a precompiled header", "name", u.name)
			r.trace.include(state.trace)
			return r, err
		}
	}
	r, err := l.runUnit(ctx, job, u, nil)
	if err == nil && r.status == success {
		l.prefixes.update(p, func() {
			switch {
			case state.file != nil: // the fault was the header's
				p.drop()
			case p.verdict == unseen && r.trace.bytes >= heavyHeaders:
				p.verdict = worthwhile
			}
		})
	}
	return r, err
}

// precompile makes p's header from u, which holds the prefix alone.
func (l *Library) precompile(ctx context.Context, job *cuda.Job, u unit, p *prefix) {
	fd, err := unix.MemfdCreate("kernelc-pch", unix.MFD_CLOEXEC)
	if err != nil {
		l.logger.Debug("cannot precompile headers", "error", err)
		return
	}
	file := os.NewFile(uintptr(fd), pchPath)
	u.options = pchOptions(u.options, "--create-pch=")
	r, err := l.runUnit(ctx, job, u, file)
	if err != nil {
		file.Close()
		return
	}
	info, err := file.Stat()
	volatile := r.trace.volatile || isVolatile(fmt.Append(nil, u.source, u.options))
	usable := err == nil && r.pchCreated && r.trace.bytes >= heavyHeaders && !volatile && !warnsOfParse(r.log)
	l.logger.Debug("precompiled headers", "name", u.name, "usable", usable, "bytes read", r.trace.bytes, "log", r.log)
	// The source itself is looked up but not read, and the next has another name.
	if self := newView(ctx, job, nil).absolute(u.name); !r.trace.files[self].opened {
		delete(r.trace.files, self)
	}
	l.prefixes.update(p, func() {
		p.file = file
		if usable {
			p.verdict, p.size, p.trace = worthwhile, info.Size(), r.trace
		} else {
			p.drop()
		}
	})
}

func pchOptions(options []string, verb string) []string {
	// Instantiating ahead slows the first variant, and was not seen to speed the others.
	return slices.Concat(options, []string{verb + pchPath, "--pch-messages=false", "--instantiate-templates-in-pch=false"})
}

// warnsOfParse reports whether log has a diagnostic that a compile through the
// precompiled header would lose. Those on unused functions come at the end of each.
func warnsOfParse(log string) bool {
	return slices.ContainsFunc(diagnostic.Parse(log), func(d cuda.Diagnostic) bool {
		return !strings.HasPrefix(d.Message, "function ") || !strings.HasSuffix(d.Message, "but never referenced")
	})
}

// namesHeavyLibrary guesses, before any compile has shown it, that a prefix is
// worth precompiling.
func namesHeavyLibrary(text string) bool {
	return slices.ContainsFunc([]string{"cub/", "thrust/", "cute/", "cutlass/"}, func(dir string) bool {
		return strings.Contains(text, "<"+dir) || strings.Contains(text, `"`+dir)
	})
}

func prefixKey(job *cuda.Job, u unit, text string) (key [sha256.Size]byte) {
	place := path.Dir(u.name)
	if u.debug {
		place = u.name
	}
	h := sha256.New()
	fmt.Fprintf(h, "%q %q %t %q %q %q %q", job.Dir, place, job.File == "", u.implicit, text, u.options, job.Headers)
	h.Sum(key[:0])
	return key
}

func (c *prefixCache) find(key [sha256.Size]byte) *prefix {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &prefix{key: key, turn: make(chan struct{}, 1)}
	if i := slices.IndexFunc(c.recent, func(p *prefix) bool { return p.key == key }); i >= 0 {
		p = c.recent[i]
		c.recent = slices.Delete(c.recent, i, i+1)
	}
	if p == c.guess {
		c.guess = nil
	}
	c.recent = append(c.recent, p)
	if len(c.recent) > maxPrefixes {
		c.recent[0].drop()
		c.recent = slices.Delete(c.recent, 0, 1)
	}
	return p
}

// expects reports whether to count on seeing p again. A program whose variants
// differ in their defines shares no prefix, and so loses by one guess only.
func (c *prefixCache) expects(p *prefix, outlook Outlook) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.asked++; p.asked > 1 {
		return true
	}
	if outlook == Unknown && c.guess == nil {
		c.guess = p
		return true
	}
	return outlook == Variants
}

func (c *prefixCache) get(p *prefix) prefix {
	c.mu.Lock()
	defer c.mu.Unlock()
	return *p
}

// update changes p and then frees the oldest headers that do not fit.
func (c *prefixCache) update(p *prefix, change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	if c.closed || !slices.Contains(c.recent, p) {
		p.drop()
	}
	var total int64
	for _, p := range slices.Backward(c.recent) {
		total += p.size
		if total > maxPCHBytes && p.file != nil {
			p.drop() // making it again would push out another, and so on for ever
		}
	}
}

func (c *prefixCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, p := range c.recent {
		p.drop()
	}
}

// drop frees the header and asks for no other. A compile that has opened it keeps it until it ends, and
// one that has not yet does without.
func (p *prefix) drop() {
	if p.file != nil {
		p.file.Close()
	}
	p.verdict, p.file, p.size, p.trace = useless, nil, 0, trace{}
}
