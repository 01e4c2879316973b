package inputs

import (
	"iter"
	"slices"
	"sync"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
)

// A dirKind says how a directory came to be searched. The order is certain only up to
// dirInclude. Later kinds interleave with the toolchain's directories, so a search
// goes through all of them.
type dirKind int

const (
	dirOfIncluder  dirKind = iota // the directory of the including file
	dirInclude                    // -I
	dirLateInclude                // -I from the first that names a directory of the toolchain or of the system
	dirEnv                        // CPATH
	dirSystem                     // -isystem
	dirSystemEnv                  // CPLUS_INCLUDE_PATH
	dirToolchain
)

type searchDir struct {
	path string // as spelled
	kind dirKind
}

// A SearchPath is where a recipe is run: the include directories, and the source and
// working directory that some searches start from.
type SearchPath struct {
	workDir, source string
	dirs            []searchDir
	// named lists the toolchain's directories that the user's search path names too.
	named []namedDir
}

type namedDir struct {
	index int
	kind  dirKind
	path  string // as spelled, if the output lists the headers by their paths
}

// Env holds the directories that the environment adds to the search path.
type Env struct{ Plain, System []string }

// A System is the toolchain's part of the search path.
type System struct {
	dirs, forced []string
	defines      []string
	builtins     func() map[string][]byte
	inodes       func() []inode  // of dirs
	toolkitDirs  func() []string // those of dirs that belong to the CUDA toolkit
	searchPath   SearchPath
}

// NewSystem describes a toolchain that searches dirs and includes the forced
// headers by itself. If builtins is set, it gives headers without a file, which
// are found after all others.
func NewSystem(dirs, forced []string, builtins func() map[string][]byte) *System {
	s := &System{dirs: dirs, forced: forced, builtins: func() map[string][]byte { return nil }}
	if builtins != nil {
		s.builtins = sync.OnceValue(builtins)
	}
	for _, dir := range dirs {
		s.searchPath.dirs = append(s.searchPath.dirs, searchDir{dir, dirToolchain})
	}
	s.inodes = sync.OnceValue(func() (inodes []inode) {
		for _, dir := range dirs {
			inodes = append(inodes, StampOf(dir).inode())
		}
		return inodes
	})
	s.toolkitDirs = sync.OnceValue(func() []string {
		return slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return !isToolkitInclude(dir) && !isCCCL(dir) })
	})
	return s
}

// Defining returns s for a toolchain that defines some macros by itself, as a wrapper may.
func (s *System) Defining(defines []string) *System {
	with := *s
	with.defines = defines
	return &with
}

// Dirs returns the directories that the toolchain searches.
func (s *System) Dirs() []string { return s.dirs }

// SearchPath returns the search path for the toolchain's headers.
func (s *System) SearchPath() *SearchPath { return &s.searchPath }

// SearchPathOf returns the search path for a job's own headers. Directories of the
// toolchain are left out, however the job comes to name them: environment modules like
// to put them in CPATH. With a nil System they are recognised by the headers in them.
func SearchPathOf(job *cuda.Job, env Env, sys *System) *SearchPath {
	return searchPathOf(job, env, sys.index)
}

// OtherSearchPaths yields the alternatives to SearchPathOf with a nil System. A
// directory that looks like the toolchain's may belong to a second toolkit, and so be
// the user's. Each alternative keeps another subset of such directories.
func OtherSearchPaths(job *cuda.Job, env Env) iter.Seq[*SearchPath] {
	const maxChoices = 1 << 4
	return func(yield func(*SearchPath) bool) {
		for kept := 1; kept < maxChoices; kept++ {
			alike := 0
			p := searchPathOf(job, env, func(dir string) (int, bool) {
				if !looksLikeSystem(dir) {
					return 0, false
				}
				alike++
				return 0, kept>>(alike-1)&1 == 0
			})
			if kept>>alike != 0 || !yield(p) {
				return
			}
		}
	}
}

// searchPathOf asks index which of the toolchain's directories a path is, if any.
func searchPathOf(job *cuda.Job, env Env, index func(dir string) (int, bool)) *SearchPath {
	if job.Format == nvrtccall.Format {
		return callSearchPath(job)
	}
	p := &SearchPath{workDir: job.Dir, source: job.File}
	var system []inode
	for _, dir := range slices.Concat(job.SystemInclude, env.System) {
		if stamp := StampOf(paths.Join(job.Dir, dir)); stamp.dir() {
			system = append(system, stamp.inode())
		}
	}
	add := func(dirs []string, k dirKind) {
		for _, dir := range dirs {
			abs := paths.Join(job.Dir, dir)
			i, named := index(abs)
			// gcc searches a system directory in its turn as one, even if -I names it too.
			if k == dirInclude && (named || len(system) > 0 && slices.Contains(system, StampOf(abs).inode())) {
				k = dirLateInclude
			}
			switch {
			case !named:
				p.dirs = append(p.dirs, searchDir{dir, k})
			case job.Format == cuda.Object:
				p.named = append(p.named, namedDir{i, k, dir})
			default:
				p.named = append(p.named, namedDir{i, k, ""})
			}
		}
	}
	add(job.Include, dirInclude)
	add(env.Plain, dirEnv)
	add(job.SystemInclude, dirSystem)
	add(env.System, dirSystemEnv)
	return p
}

func (s *System) index(dir string) (int, bool) {
	if s == nil {
		return 0, looksLikeSystem(dir)
	}
	stamp := StampOf(dir)
	i := slices.Index(s.inodes(), stamp.inode())
	return i, stamp.dir() && i >= 0
}

// ToolkitDirs returns those of a job's own directories that look like a
// toolchain's, and that SearchPathOf therefore leaves out under a nil System.
func ToolkitDirs(job *cuda.Job) (dirs []string) {
	for _, dir := range slices.Concat(job.Include, job.SystemInclude) {
		if looksLikeSystem(paths.Join(job.Dir, dir)) {
			dirs = append(dirs, paths.Join(job.Dir, dir))
		}
	}
	return dirs
}

func looksLikeSystem(dir string) bool {
	return dir == "/usr/include" || isToolkitInclude(dir) || isCCCL(dir)
}

func isToolkitInclude(dir string) bool {
	return StampOf(paths.Join(dir, "cuda_runtime_api.h")).regular() && StampOf(paths.Join(dir, "driver_types.h")).regular()
}

func isCCCL(dir string) bool {
	parent, base := split(dir)
	return base == "cccl" && isToolkitInclude(parent)
}

// Empty reports whether there is no directory at all, so that only a search by
// absolute name could find a file.
func (p *SearchPath) Empty() bool { return p.workDir == "" && len(p.dirs) == 0 && len(p.named) == 0 }

// ID is a digest of the paths as they are spelled.
func (p *SearchPath) ID() wire.Digest {
	w := wire.Labelled("place")
	w.String(p.workDir)
	w.String(p.source)
	wire.List(&w, p.dirs, func(d searchDir) { w.String(d.path); w.Int(int(d.kind)) })
	return w.Sum()
}

// reorders reports whether p names directories of the toolchain in a way that can
// change their order. CPATH cannot, and nor can -I with the first of them.
func (p *SearchPath) reorders() bool {
	return slices.ContainsFunc(p.named, func(d namedDir) bool { return d.path != "" || d.kind > dirEnv || d.kind < dirEnv && d.index > 0 })
}

// WithOrder returns the sum of the toolchain's headers, changed if p reorders their
// directories.
func (p *SearchPath) WithOrder(systemSum wire.Digest) wire.Digest {
	if !p.reorders() {
		return systemSum
	}
	w := wire.Labelled("named")
	w.Digest(systemSum)
	wire.List(&w, p.named, func(d namedDir) {
		w.Int(d.index)
		w.Int(int(d.kind))
		if d.path != "" {
			w.String(d.path)
		}
	})
	return w.Sum()
}
