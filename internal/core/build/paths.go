package build

import (
	"bytes"
	"debug/elf"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/fatbin"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// pathsInImage says which paths an image may depend on. They get there through debug
// information, through text that names __FILE__, and through other files'
// macros, such as assert, which only the image itself shows.
func pathsInImage(q *Query, scan *inputs.Scan, headers []inputs.Header, image []byte) (user, system inputs.Embedded) {
	if q.Units != nil {
		return 0, 0
	}
	options := q.allOptions()
	debug := options.Debug()
	lto := q.Job.Format == cuda.LTOIR || options.LTO()
	object := q.Job.Format == cuda.Object // its list of headers has every path
	searchable := !lto && !object && (q.Job.Format != cuda.Fatbin || plainFatbin(image))
	holds := func(text string) bool { return !searchable || holdsText(image, text) }

	var paths []string
	if q.Job.File != "" {
		paths = append(paths, q.Job.File)
	}
	for _, h := range headers {
		paths = append(paths, h.Path)
	}
	if len(paths) > 0 && (debug || scan.UsesPath || slices.ContainsFunc(paths, func(p string) bool { return holds(lastElement(p)) })) {
		user = inputs.EmbeddedPaths
		if scan.SparesSource && !debug && !holds(lastElement(q.Job.File)) {
			user |= inputs.ExceptSource
		}
		if (debug || lto) && slices.ContainsFunc(paths, func(p string) bool { return !path.IsAbs(p) }) {
			user |= inputs.EmbeddedWorkDir
		}
	}
	if debug && q.Job.Dir != "" && holds(q.Job.Dir) && q.Job.Dir != "/" {
		user |= inputs.EmbeddedWorkDir
	}
	if object && (options.HostDebug() || options.Relocatable() && !path.IsAbs(q.Job.File)) {
		user |= inputs.EmbeddedWorkDir
	}
	if slices.ContainsFunc(q.Toolchain.Headers.Dirs(), func(dir string) bool { return holds(lastElement(dir) + "/") }) {
		system = inputs.EmbeddedPaths
	}
	return user, system
}

// namesSource reports whether the code, beside the debug information, may depend on the name of a source given as text.
func namesSource(job *cuda.Job, out *cuda.Output) bool {
	return job.SourcePath != "" && (out.Strings == nil || out.AsksPosition ||
		out.Strings[job.SourcePath] || out.Strings[job.Name] || strings.ContainsAny(job.SourcePath, `"\`))
}

// lastElement returns the end of a path that every spelling of it by the
// compiler shares, with its slash if it has one.
func lastElement(p string) string {
	p = path.Clean(p)
	return p[max(0, strings.LastIndexByte(p, '/')):]
}

// holdsText looks for text as it is, and as PTX spells a string's bytes.
func holdsText(image []byte, text string) bool {
	codes := make([]string, len(text))
	for i := range len(text) {
		codes[i] = strconv.Itoa(int(text[i]))
	}
	return bytes.Contains(image, []byte(text)) || bytes.Contains(image, []byte(strings.Join(codes, ", ")))
}

// plainFatbin reports whether a fatbin has, for each of its architectures, a cubin that is not compressed.
func plainFatbin(image []byte) bool {
	members, _ := fatbin.Parse(image) // a damaged one has none
	plain := map[int]bool{}
	for _, m := range members {
		plain[m.Arch] = plain[m.Arch] || !m.Compressed && bytes.HasPrefix(m.Payload, []byte(elf.ELFMAG))
	}
	return len(plain) > 0 && !slices.Contains(slices.Collect(maps.Values(plain)), false)
}
