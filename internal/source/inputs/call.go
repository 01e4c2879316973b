package inputs

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
	"github.com/kernelc/kernelc/internal/source/cpp"
)

// This file finds the dependencies of another program's call of NVRTC; see package
// nvrtccall. There NVRTC keeps its own rules for searching, and nothing here copies
// them. It forms each path by putting a name after a directory, so the name is
// looked for in all directories. While every such search finds the same, in the
// same order, so does NVRTC.

// callSearchPath has the directory of the program's name, and then those of -I.
func callSearchPath(job *cuda.Job) *SearchPath {
	p := &SearchPath{workDir: job.Dir}
	// The stat cache goes by the directories, and one that is gone is mostly a random one.
	if dir := nvrtccall.NameDir(job.Name); dir != "" && !StampOf(dir).absent() {
		p.dirs = append(p.dirs, searchDir{dir, dirOfIncluder})
	}
	for _, dir := range job.Include {
		p.dirs = append(p.dirs, searchDir{dir, dirInclude})
	}
	return p
}

// CallIsRelative reports whether a call can make NVRTC look in the working directory.
func CallIsRelative(job *cuda.Job) bool {
	return !path.IsAbs(job.Name) || len(job.Headers)+len(job.Forced) > 0 ||
		slices.ContainsFunc(job.Include, func(dir string) bool { return !path.IsAbs(dir) })
}

// ScanCall is Scan for a call. mentioned reports whether the call's own texts spell out a directory.
func (t *Tracker) ScanCall(ctx context.Context, job *cuda.Job, p *SearchPath, sys *System, out *cuda.Output, mentioned func(dir string) bool) *Scan {
	snap := t.newSnapshot()
	snap.readAhead(ctx, job.Dir, out.Read)
	w := t.newWalker(snap, Subject{Job: job, SearchPath: p}, sys, &readSet{})
	c := &callScan{walker: w, unreached: map[string]bool{}, wasRead: map[inode]bool{}}
	for _, name := range out.Read {
		stamp := w.user.snapshot.stat(w.user.abs(name))
		if stamp.absent() {
			w.user.snapshot.fail(fmt.Errorf("%s: %w", name, ErrEdited))
		}
		c.unreached[w.normal(name)], c.wasRead[stamp.inode()] = true, true
	}

	source := c.addTexts()
	var dirs []string
	for _, dir := range append([]string{nvrtccall.NameDir(job.Name)}, job.Include...) {
		if dir != "" {
			dirs = append(dirs, w.normal(dir))
		}
	}
	for _, tried := range out.Tried {
		if ctx.Err() == nil {
			c.follow(w.normal(tried), dirs)
		}
	}

	// What a text names in full stays where it is when the directories move, and so do the files beside it.
	var fixed []string
	for _, dir := range append(dirs, squeeze(job.Dir)) {
		if dir != "" && mentioned(dir+"/") {
			fixed = append(fixed, dir)
		}
	}
	for _, unit := range w.units {
		for _, ref := range unit.Refs() {
			if dir, _ := split(ref.Name); path.IsAbs(dir) {
				fixed = append(fixed, squeeze(dir))
			}
		}
	}
	for _, tried := range out.Tried {
		if slices.ContainsFunc(fixed, func(dir string) bool { return strings.HasPrefix(squeeze(tried), dir+"/") }) {
			c.add(search{name: tried})
		}
	}
	return c.finish(source)
}

// A callScan is one run of ScanCall.
type callScan struct {
	*walker
	wasRead map[inode]bool
	// unreached are the files that were read, and that no search has found yet.
	unreached map[string]bool
}

// addTexts parses all that is not on disk, and returns the source.
func (c *callScan) addTexts() *cpp.Unit {
	for name, text := range c.job.Headers {
		c.text(node{kind: memoryText, name: name}, cpp.Parse(text))
	}
	c.text(node{kind: commandLine, name: "-D"}, cpp.Defines(c.job.Defines))
	return c.text(node{kind: sourceFile}, cpp.Parse(slices.Concat(c.job.Source, []byte("\n"+strings.Join(c.job.Names, "\n"))))).Unit
}

// follow records every search that may have led NVRTC to a path.
func (c *callScan) follow(tried string, dirs []string) {
	workDir := squeeze(c.job.Dir)
	if tried == workDir || tried == c.normal(c.job.Name) && !c.unreached[tried] || slices.Contains(dirs, tried) {
		return // NVRTC asks for the status of these, and reads nothing
	}
	explained := false
	for _, dir := range dirs {
		if name, ok := strings.CutPrefix(tried, dir+"/"); ok {
			c.add(search{name: name, flags: flagAll})
			explained = true
		}
	}
	switch name, inWorkDir := strings.CutPrefix(tried, workDir+"/"); {
	case explained && !CallIsRelative(c.job):
	case inWorkDir:
		// The first tells a file in the working directory from one beside the program.
		c.add(search{name: name, flags: flagAll})
		c.add(search{start: fromWorkDir, name: name, flags: flagAll})
	case !explained:
		c.add(search{name: tried})
	}
}

func (c *callScan) add(s search) {
	b := c.user
	if _, seen := b.indexOf[s]; seen {
		return
	}
	b.indexOf[s] = len(b.searches)
	matches, _ := b.search(s)
	b.number(matches)
	for _, m := range matches {
		switch {
		case !m.stamp.regular() && m.stamp.Errno == 0:
			c.unreadable = cmp.Or(c.unreadable, m.path+" is "+errNotRegular.Error())
		case m.stamp.regular() && c.wasRead[m.stamp.inode()]:
			s.flags |= flagContent | flagOnce
			c.text(node{kind: userFile, number: m.number}, b.snapshot.read(b.abs(m.path), true).unit)
			delete(c.unreached, c.normal(m.path))
		}
	}
	b.searches = append(b.searches, s)
}

func (c *callScan) finish(source *cpp.Unit) *Scan {
	if len(c.unreached) > 0 {
		c.cannotTell("cannot tell how " + slices.Min(slices.Collect(maps.Keys(c.unreached))) + " came to be read")
	}
	s := &Scan{snapshot: c.user.snapshot, user: c.user, system: c.system}
	s.ClockIn, s.UsesPath = c.volatile(&cuda.Output{Tried: []string{}})
	var headers []*cpp.Unit
	for n, unit := range c.units {
		if unit != nil && unit != source && !inCCCL(c.nameOf(n)) {
			headers = append(headers, unit)
		}
	}
	s.UsesName = source.ExpandsOwnPath(headers)
	s.Untracked, s.Incomplete = c.unreadable, c.unknown
	return s
}
