package nvcc

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
)

// callersVariable lists, like PATH, the programs named nvcc that kernelc has
// started on the way to this process. Find passes over them, so that a wrapper
// which calls kernelc is not called back for ever.
const callersVariable = "NVCC_CALLED_BY_KERNELC"

// effect says how a variable that children get bears on their output.
type effect int

const (
	withheld effect = iota
	direct          // by its value
	locating        // by the files that it leads to
	choosing        // by the host compiler that it chooses
	steering        // only if a wrapper reads it to choose a toolkit
)

func effectOf(name string) effect {
	switch name {
	case "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "CPLUS_INCLUDE_PATH", "SOURCE_DATE_EPOCH":
		return direct
	case "PATH", "LD_LIBRARY_PATH", "TMPDIR", callersVariable:
		return locating
	case "NVCC_CCBIN", "GCC_EXEC_PREFIX", "COMPILER_PATH", "GCC_ROOT", "BINUTILS_ROOT":
		return choosing
	case "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_DIR", "CUDA_VERSION", "CUDA_INSTALL_PATH", "CUDAToolkit_ROOT",
		"CUDA_TOOLKIT_ROOT_DIR", "CUDATOOLKIT_HOME", "CRAY_CUDATOOLKIT_DIR", "EBROOTCUDA", "CONDA_PREFIX",
		"NVHPC_ROOT", "NVHPC_CUDA_HOME", "NVCOMPILER_CUDA_HOME":
		return steering
	}
	return withheld
}

// Environ returns, sorted, the part of env that children get: nvcc's documented
// variables, the include, program and library paths, TMPDIR, and those by which
// environment modules name a toolkit, such as CUDA_HOME. The locale is fixed,
// and PATH loses its relative directories.
func Environ(env []string) []string {
	values := map[string]string{"LC_ALL": "C"}
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); effectOf(name) != withheld {
			values[name] = value
		}
	}
	values["PATH"] = strings.Join(absoluteDirs(values["PATH"]), ":")
	if values["PATH"] == "" {
		values["PATH"] = "/usr/local/bin:/usr/bin:/bin"
	}
	var kept []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if values[name] != "" {
			kept = append(kept, name+"="+values[name])
		}
	}
	return kept
}

// Keyed returns the part of Environ whose values shape the output. The others
// count only through the Toolchain that they lead to.
func Keyed(env []string) []string { return withEffect(env, direct) }

func withEffect(env []string, effects ...effect) []string {
	return slices.DeleteFunc(Environ(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(effects, effectOf(name))
	})
}

// SearchDirs returns the include directories that env adds: those of CPATH,
// which act like -I, and those of CPLUS_INCLUDE_PATH, which act like -isystem.
func SearchDirs(env []string) (plain, system []string) {
	split := func(name string) []string {
		dirs := filepath.SplitList(envlist.Get(env, name))
		for i, dir := range dirs {
			if dir == "" {
				dirs[i] = "."
			}
		}
		return dirs
	}
	return split("CPATH"), split("CPLUS_INCLUDE_PATH")
}

// objectOption among the host options asks for the toolchain that makes objects.
const objectOption = "-c"

// HostOptions returns those of a job's options that change which programs run
// or the system's include path. Resolve and Identify need them. For the
// toolchain of an Object, which has further programs, append "-c".
func HostOptions(options []string) []string {
	parsed, _ := cmdline.Parse(options) // Compile reports an incomplete option
	return hostOptionsOf(parsed)
}

func hostOptionsOf(options cmdline.List) []string {
	if compiler, ok := options.HostCompiler(); ok {
		return []string{"-ccbin", compiler}
	}
	return nil
}

// SearchKey returns all that Identify depends on besides the files that it
// names, so that a caller can remember a Toolchain under it. PATH counts only
// by the host compiler and the assembler that it leads to. SearchKey starts no process.
func SearchKey(path string, env, hostOptions []string) string {
	env = Environ(env)
	effects := []effect{choosing}
	if _, native := entryPoint(path); !native {
		effects = append(effects, steering)
	}
	host := envlist.Get(env, "NVCC_CCBIN")
	if options := HostOptions(hostOptions); options != nil {
		host = options[1]
	}
	if host == "" {
		host = "gcc"
	}
	host, _ = lookPath(host, envlist.Get(env, "PATH"))
	flags := []string{envlist.Get(env, "NVCC_PREPEND_FLAGS"), envlist.Get(env, "NVCC_APPEND_FLAGS")}
	if slices.Contains(hostOptions, objectOption) {
		assembler, _ := lookPath(roleAssembler, envlist.Get(env, "PATH"))
		flags = append(flags, assembler)
	}
	return strings.Join(slices.Concat([]string{path, host}, flags, withEffect(env, effects...), hostOptions), "\x00")
}

func absoluteDirs(list string) []string {
	return slices.DeleteFunc(filepath.SplitList(list), func(dir string) bool { return !filepath.IsAbs(dir) })
}
