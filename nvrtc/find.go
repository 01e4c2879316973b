package nvrtc

import (
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

// A Toolchain is an NVRTC on disk. It is plain data.
type Toolchain struct {
	// Path is libnvrtc, with links resolved.
	Path string
	// Programs are the files whose content shapes a compile: libnvrtc and the
	// builtins library that it is made to load.
	Programs []cuda.Program
	// Linker is libnvJitLink, on which only links depend, or "" if there is none.
	Linker string
	// IncludeDirs are the toolkit's header directories, in search order.
	IncludeDirs []string
	// Revision changes when this package's built-in headers or options do.
	Revision string
}

// Find locates NVRTC without loading it. path, if not empty, is the library, its
// directory or its toolkit's root, and replaces the search. Otherwise Find tries,
// by the variables in env: the toolkit of KERNELC_NVCC, CUDA_HOME, CUDA_PATH, the
// toolkit of the nvcc on the PATH, LD_LIBRARY_PATH, CONDA_PREFIX, pip's wheels,
// /usr/local/cuda, NVIDIA's HPC SDK and the system's library directories.
func Find(path string, env []string) (*Toolchain, error) {
	if path != "" {
		lib := path
		if isDir(path) {
			lib = firstLibrary(slices.Values(append([]string{path}, libraryDirs(path)...)))
		}
		if !isFile(lib) {
			return nil, &cuda.ToolchainError{
				Problem: "there is no NVRTC library at " + path,
				Hint:    "set KERNELC_NVRTC to libnvrtc.so or its directory, or unset it",
			}
		}
		return describe(lib, env)
	}
	if lib := firstLibrary(searchDirs(env)); lib != "" {
		return describe(lib, env)
	}
	return nil, &cuda.ToolchainError{
		Problem: ErrNotFound.Error() + ": looked in CUDA_HOME, CUDA_PATH, beside nvcc, LD_LIBRARY_PATH, " +
			"CONDA_PREFIX, pip's wheels, /usr/local/cuda, the HPC SDK and the system's libraries",
		Hint: "set KERNELC_NVRTC or load a CUDA module, or set KERNELC_CACHE_ONLY=1 to use only cached kernels",
		Err:  ErrNotFound,
	}
}

// searchDirs is lazy, since the first place usually has the library.
func searchDirs(env []string) iter.Seq[string] {
	variable := func(name string) string { return envlist.Get(env, name) }
	places := []func() []string{
		func() []string { return besideNVCC(variable("KERNELC_NVCC"), env) },
		func() []string { return libraryDirs(variable("CUDA_HOME")) },
		func() []string { return libraryDirs(variable("CUDA_PATH")) },
		func() []string { return besideNVCC(nvccOnPath(variable("PATH")), env) },
		func() []string { return filepath.SplitList(variable("LD_LIBRARY_PATH")) },
		func() []string { return libraryDirs(variable("CONDA_PREFIX")) },
		func() []string { return wheelDirs(env) },
		func() []string { return libraryDirs("/usr/local/cuda") },
		func() []string { return libraryDirs(toolkit.SDKRoots(env)...) },
		func() []string { return libraryDirs("/usr") },
	}
	return func(yield func(string) bool) {
		for _, place := range places {
			for _, dir := range place() {
				if dir != "" && !yield(dir) {
					return
				}
			}
		}
	}
}

// libraryDirs returns where toolkits with the given roots may keep their libraries.
func libraryDirs(roots ...string) (dirs []string) {
	for _, root := range roots {
		if root == "" {
			continue
		}
		for _, rel := range []string{target() + "/lib", "lib/" + machine() + "-linux-gnu", "lib64", "lib"} {
			dirs = append(dirs, filepath.Join(root, rel))
		}
	}
	return dirs
}

func besideNVCC(nvcc string, env []string) []string {
	if nvcc == "" {
		return nil
	}
	resolved, err := filepath.EvalSymlinks(nvcc)
	if err != nil {
		return nil
	}
	root := filepath.Join(resolved, "..", "..")
	switch filepath.Base(root) {
	case "compilers": // the HPC SDK's nvcc only starts that of a toolkit
		return libraryDirs(toolkit.SDKRoots(append(slices.Clone(env), "PATH="+filepath.Dir(resolved)))...)
	case "nvidia-cuda-toolkit": // Debian's, in /usr/lib
		return libraryDirs(filepath.Join(root, "..", ".."))
	}
	return libraryDirs(root)
}

// nvccOnPath passes over links to programs of other names, such as kernelc and ccache.
func nvccOnPath(path string) string {
	for _, dir := range filepath.SplitList(path) {
		if nvcc := filepath.Join(dir, "nvcc"); dir != "" && isFile(nvcc) {
			if resolved, err := filepath.EvalSymlinks(toolkit.BehindMirror(nvcc)); err == nil && filepath.Base(resolved) == "nvcc" {
				return resolved
			}
		}
	}
	return ""
}

// wheelDirs covers the wheels of CUDA 13 and later (nvidia/cu13) and of 12 (nvidia/cuda_nvrtc).
func wheelDirs(env []string) (dirs []string) {
	for _, nvidia := range toolkit.WheelDirs(env) {
		for _, wheel := range []string{"cu14", "cu13", "cuda_nvrtc"} {
			dirs = append(dirs, filepath.Join(nvidia, wheel, "lib"))
		}
	}
	return dirs
}

// majors are the sonames to try, newest first. Trying them costs less than
// listing a directory such as /usr/lib.
func majors() []string { return []string{".14", ".13", ".12", ".11.2", ""} }

func firstLibrary(dirs iter.Seq[string]) string {
	for dir := range dirs {
		if lib := libraryIn(dir, "libnvrtc.so", majors()...); lib != "" && filepath.Base(dir) != "stubs" {
			return lib
		}
	}
	return ""
}

func libraryIn(dir, stem string, suffixes ...string) string {
	for _, suffix := range suffixes {
		if path := filepath.Join(dir, stem+suffix); isFile(path) {
			return path
		}
	}
	return ""
}

func describe(spelled string, env []string) (*Toolchain, error) {
	spelled, err := filepath.Abs(spelled)
	if err != nil {
		return nil, &cuda.ToolchainError{Problem: "cannot locate NVRTC", Err: err}
	}
	lib := paths.Physical(spelled)
	near := slices.Compact([]string{filepath.Dir(lib), filepath.Dir(spelled)})
	builtins := findBuiltins(lib, slices.Concat(near, filepath.SplitList(envlist.Get(env, "LD_LIBRARY_PATH"))))
	if builtins == "" {
		return nil, &cuda.ToolchainError{
			Problem: fmt.Sprintf("%s has no libnvrtc-builtins.so beside it", lib),
			Hint:    "install the whole of NVRTC, or set KERNELC_NVRTC to another",
		}
	}
	return &Toolchain{
		Path:        lib,
		Programs:    []cuda.Program{{Role: "libnvrtc", Path: lib}, {Role: "libnvrtc-builtins", Path: builtins}},
		Linker:      findLinker(lib, near),
		IncludeDirs: findIncludes(near),
		Revision:    revision(),
	}, nil
}

// findBuiltins takes the soname that goes with lib's file name, and where that
// has no minor version, as in a wheel, the newest of its major version.
func findBuiltins(lib string, dirs []string) string {
	stem := "libnvrtc-builtins.so"
	if strings.Contains(filepath.Base(lib), ".alt.") {
		stem = "libnvrtc-builtins.alt.so"
	}
	version := fileVersion(lib)
	for _, dir := range dirs {
		if len(version) >= 2 {
			if path := libraryIn(dir, stem, fmt.Sprintf(".%d.%d", version[0], version[1])); path != "" {
				return paths.Physical(path)
			}
		}
		entries, _ := os.ReadDir(dir) // an unreadable directory holds nothing
		newest := ""
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), stem) {
				continue
			}
			v := fileVersion(entry.Name())
			sameMajor := len(v) == 0 || len(version) == 0 || v[0] == version[0]
			if sameMajor && (newest == "" || slices.Compare(v, fileVersion(newest)) > 0) {
				newest = filepath.Join(dir, entry.Name())
			}
		}
		if isFile(newest) {
			return paths.Physical(newest)
		}
	}
	return ""
}

func findLinker(lib string, near []string) string {
	suffixes := majors()
	if version := fileVersion(lib); len(version) > 0 {
		suffixes = []string{"." + strconv.Itoa(version[0])}
	}
	for _, dir := range slices.Concat(near, []string{filepath.Join(near[0], "../../nvjitlink/lib")}) {
		if path := libraryIn(dir, "libnvJitLink.so", suffixes...); path != "" {
			return paths.Physical(path)
		}
	}
	return ""
}

// findIncludes looks for the headers that go with libraries in one of near.
func findIncludes(near []string) []string {
	for _, lib := range near {
		for _, rel := range []string{"../include", "../" + target() + "/include", "../../cuda_runtime/include", "../../include"} {
			dir := filepath.Join(lib, rel)
			if !isFile(filepath.Join(dir, "cuda_fp16.h")) {
				continue
			}
			dirs := []string{dir}
			more := []string{"cccl"}
			if strings.Contains(rel, "cuda_runtime") { // CUDA 12 has a wheel for each part
				more = []string{"../../cuda_cccl/include", "../../cuda_nvcc/include"}
			}
			for _, rel := range more {
				if extra := filepath.Join(dir, rel); isDir(extra) {
					dirs = append(dirs, extra)
				}
			}
			return dirs
		}
	}
	return nil
}

// fileVersion returns the numbers after ".so." in a library's file name.
func fileVersion(path string) []int {
	_, suffix, _ := strings.Cut(filepath.Base(path), ".so.")
	var version []int
	for part := range strings.SplitSeq(suffix, ".") {
		n, err := strconv.Atoi(part)
		if err != nil {
			break
		}
		version = append(version, n)
	}
	return version
}

func machine() string {
	if runtime.GOARCH == "arm64" {
		return "aarch64"
	}
	return "x86_64"
}

func target() string {
	if runtime.GOARCH == "arm64" {
		return "targets/sbsa-linux"
	}
	return "targets/x86_64-linux"
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
