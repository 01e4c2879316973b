package nvcc

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
)

// workspace is the scratch directory of one compile.
type workspace struct {
	job     *cuda.Job
	options cmdline.List // of job
	env     []string
	root    string
	// direct means that nvcc is given the job's own file, as on a command line.
	// Otherwise it is given a file in memoryDir that holds or includes the source.
	direct bool
	// watching means that nvcc only preprocesses, with line markers.
	watching bool
	// keepsLinks means that gcc is told not to resolve the paths of system headers.
	keepsLinks bool
}

// memoryDir holds Job.Headers and a source given as text. It lies deep, so that
// an include of "../../x.h" meets neither nvcc's files nor those of /tmp.
func (w *workspace) memoryDir() string { return w.root + "/_/_/_/_/_/_/_/_" }

func (w *workspace) path(name string) string { return w.root + "/" + name }

// name returns what users call the source.
func (w *workspace) name() string { return cmp.Or(w.job.File, w.job.Name, "kernel.cu") }

// input returns the file that nvcc is given. Its name in memoryDir must not
// hide a header, so it is not the source's own.
func (w *workspace) input() string {
	if w.direct {
		return w.job.File
	}
	return w.memoryDir() + "/kernelc-" + w.plainName()
}

// viaStdin reports whether nvcc must reach the input through its standard input:
// a fatbin with debug information records the path that nvcc was given.
func (w *workspace) viaStdin() bool {
	return !w.direct && w.job.Format.HoldsSeveralArchs() && w.options.Debug()
}

// dir returns the directory in which nvcc runs. LTO-IR and debug information
// record it, so a job that has no use for job.Dir gets the same one everywhere.
func (w *workspace) dir(env []string) string {
	job := w.job
	plain, system := SearchDirs(env)
	named := slices.Concat(job.Include, job.SystemInclude, job.Forced, plain, system)
	flags := envlist.Get(env, "NVCC_PREPEND_FLAGS") + envlist.Get(env, "NVCC_APPEND_FLAGS")
	if job.File != "" || flags != "" || w.options.Opaque()+w.options.Unlisted() != "" ||
		slices.ContainsFunc(named, func(path string) bool { return !filepath.IsAbs(path) }) {
		return job.Dir
	}
	return "/"
}

func (w *workspace) plainName() string {
	const maxName = 100 // nvcc derives longer names from it
	name := filepath.Base(w.name())
	name = strings.Map(func(c rune) rune {
		if isSpecial(c) || strings.ContainsRune("=@/", c) {
			return '_'
		}
		return c
	}, name[max(0, len(name)-maxName):])
	return strings.TrimLeft(name, "-")
}

func newWorkspace(env []string, job *cuda.Job, options cmdline.List) (w *workspace, err error) {
	w = &workspace{job: job, options: options, env: env}
	for name := range job.Headers {
		if !fs.ValidPath(name) || name == "." {
			return nil, refuse(job.Name, fmt.Sprintf("header name %q is not a relative slash path without . and ..", name))
		}
	}
	if job.File != "" {
		real, err := filepath.EvalSymlinks(paths.Join(job.Dir, job.File))
		if err != nil {
			return nil, refuse(job.File, err.Error())
		}
		// nvcc hands both spellings to a shell.
		w.direct = len(job.Names) == 0 && isQuotable(job.File) && isQuotable(real) && isQuotable(paths.Physical(job.Dir))
	}
	if w.root, err = makeScratch(env); err != nil {
		return nil, err
	}
	if err := w.fill(); err != nil {
		w.close()
		return nil, scratchError(w.root, err)
	}
	return w, nil
}

func (w *workspace) close() { _ = os.RemoveAll(w.root) }

func (w *workspace) fill() error {
	for name, text := range w.job.Headers {
		if err := writeFile(w.memoryDir()+"/"+name, named(name, text)); err != nil {
			return err
		}
	}
	if w.direct {
		return nil
	}
	if w.viaStdin() {
		if err := writeFile(w.path(stdinFile), []byte("#include "+cString(w.input())+"\n")); err != nil {
			return err
		}
	}
	text := named(w.name(), nil)
	if w.job.File == "" {
		text = named(cmp.Or(w.job.SourcePath, w.name()), w.job.Source)
	}
	return writeFile(w.input(), append(text, instantiations(w.job.Names)...))
}

// kept returns the text of each file with the extension that nvcc left behind.
func (w *workspace) kept(extension string) ([]string, error) {
	entries, err := os.ReadDir(w.root)
	if err != nil {
		return nil, err
	}
	var texts []string
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == extension {
			text, err := os.ReadFile(w.path(entry.Name()))
			if err != nil {
				return nil, err
			}
			texts = append(texts, string(text))
		}
	}
	return texts, nil
}

func writeFile(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// named returns text such that diagnostics, __FILE__ and debug information call
// it name, wherever it is stored.
func named(name string, text []byte) []byte {
	const byteOrderMark = "\xef\xbb\xbf" // allowed only at the very start
	return slices.Concat([]byte(lineDirective(name)), bytes.TrimPrefix(text, []byte(byteOrderMark)))
}

func lineDirective(name string) string { return "#line 1 " + cString(name) + "\n" }

func cString(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(text) + `"`
}

// unscratch rewrites text of the compiler's so that it names no scratch file.
func (w *workspace) unscratch(text string) string {
	pairs := []string{w.memoryDir() + "/", "", w.memoryDir(), ".", w.root + "/", "", w.root, "."}
	if !w.direct {
		pairs = append([]string{w.input(), w.name(), strconv.Quote(filepath.Base(w.input())), `"` + w.name() + `"`}, pairs...)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// isQuotable reports whether a source's path passes unchanged through nvcc,
// which puts it between double quotes for a shell.
func isQuotable(path string) bool {
	return isPlain(strings.Map(func(c rune) rune {
		if c == ' ' || c > 0x7f && c != utf8.RuneError {
			return '_'
		}
		return c
	}, path))
}
