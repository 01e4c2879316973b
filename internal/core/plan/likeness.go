package plan

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

// A Likeness finds the earlier compiles from which to estimate how long a request
// will take. Unlike an ID it leaves out the source's text, so it outlasts an edit.
//
// Its hashes stand for ever closer relatives: any source of the same name, the same
// variant of it, and that variant from the same place with the same target and options.
type Likeness [3]uint64

// Code reads or writes it.
func (l *Likeness) Code(c *wire.Coder) {
	for i := range l {
		wire.Number(c, &l[i])
	}
}

// Likeness reads no file.
func (r *Request) Likeness() (l Likeness) {
	name := r.Source // text without a name is like nothing else
	if r.Name != "" || r.File != "" {
		name = path.Base(cmp.Or(r.File, r.Name))
	}
	var hash xxhash.Digest
	hash.Reset()
	for i, lists := range [...][2][]string{{{name}}, {r.Defines, r.Names}, {{r.Dir, r.File, r.Arch, r.Backend, string(r.Emit)}, r.Options}} {
		for _, list := range lists {
			for _, text := range list {
				_, _ = hash.WriteString(text) // it never fails
				_, _ = hash.WriteString("\x00")
			}
		}
		l[i] = hash.Sum64()
	}
	return l
}

// headSize is how much of a source is searched for its includes.
const headSize = 32 << 10

// guess is how long a source of some size may take to compile. It only has to tell
// heavy from light, until a compile has been timed. Sources of about one size keep their order.
func guess(head string, size int64) time.Duration {
	took := 500*time.Millisecond + time.Duration(size>>12)*40*time.Millisecond
	if toolkit.NamesHeavyLibrary(head) {
		took += 3 * time.Second
	}
	return took
}

// Guess returns how long the plan may take to compile, by a look at its source.
func (p *Plan) Guess() time.Duration {
	source := p.Job.Source
	return guess(string(source[:min(len(source), headSize)]), int64(len(source)))
}

// Guess is that of the request's plan. A source that is no regular file counts as empty.
func (r *Request) Guess() time.Duration {
	if r.File == "" {
		return guess(r.Source[:min(len(r.Source), headSize)], int64(len(r.Source)))
	}
	files, name := r.FS, path.Clean(r.File)
	if files == nil {
		dir, base := path.Split(paths.Join(r.Dir, r.File))
		files, name = os.DirFS(cmp.Or(dir, ".")), base
	}
	info, err := fs.Stat(files, name)
	if err != nil || !info.Mode().IsRegular() { // a pipe can be read only once
		return guess("", 0)
	}
	f, err := files.Open(name)
	if err != nil {
		return guess("", 0)
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, headSize)) // the compile reports a fault
	return guess(string(head), info.Size())
}
