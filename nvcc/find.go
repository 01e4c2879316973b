package nvcc

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/envlist"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

const defaultToolkit = "/usr/local/cuda"

// Find returns the absolute path of nvcc, with its links unresolved. A path
// that is not empty replaces discovery, and is an error if it is wrong.
// Otherwise Find looks in CUDA_HOME, CUDA_PATH, PATH, /usr/local/cuda, NVIDIA's
// HPC SDK and pip's wheels, and its error matches ErrNotFound.
//
// It never returns kernelc itself under the name nvcc, looks through the toolkits that
// kernelc run sets up, and starts no process.
func Find(path string, env []string) (string, error) {
	callers := filepath.SplitList(envlist.Get(env, callersVariable))
	if strings.Contains(path, "/") {
		path = toolkit.BehindMirror(path)
	}
	if path != "" && !slices.Contains(callers, path) {
		return findNamed(path, env, callers)
	}
	var dirs []string
	for _, name := range []string{"CUDA_HOME", "CUDA_PATH"} {
		if root := envlist.Get(env, name); filepath.IsAbs(root) {
			dirs = append(dirs, filepath.Join(root, "bin"))
		}
	}
	dirs = append(dirs, absoluteDirs(envlist.Get(env, "PATH"))...)
	if found := findIn(append(dirs, defaultToolkit+"/bin"), "nvcc", callers); found != "" {
		return found, nil
	}
	if found := findIn(unlistedDirs(env), "nvcc", callers); found != "" {
		return found, nil
	}
	host, _ := os.Hostname() // only for the message
	return "", &cuda.ToolchainError{
		Problem: "nvcc not found on " + host + ": looked in KERNELC_NVCC, CUDA_HOME, CUDA_PATH, PATH, " + defaultToolkit + ", the HPC SDK and pip's packages",
		Hint:    "set KERNELC_NVCC or load a CUDA module, or set KERNELC_CACHE_ONLY=1 to use only cached kernels",
		Err:     ErrNotFound,
	}
}

// unlistedDirs returns the bin directories of toolkits that nothing puts on the PATH.
func unlistedDirs(env []string) (dirs []string) {
	for _, root := range toolkit.SDKRoots(env) {
		dirs = append(dirs, root+"/bin")
	}
	for _, wheels := range toolkit.WheelDirs(env) {
		// The wheels of CUDA 12, in cuda_nvcc, have ptxas and no nvcc.
		entries, _ := os.ReadDir(wheels)
		for _, entry := range slices.Backward(entries) {
			if major, ok := strings.CutPrefix(entry.Name(), "cu"); ok && strings.Trim(major, "0123456789") == "" {
				dirs = append(dirs, wheels+"/"+entry.Name()+"/bin")
			}
		}
	}
	return dirs
}

func findNamed(name string, env, callers []string) (string, error) {
	path, err := filepath.Abs(name)
	switch {
	case !strings.Contains(name, "/"):
		if path = findIn(absoluteDirs(envlist.Get(env, "PATH")), name, callers); path == "" {
			err = errors.New("it is not on the PATH")
		}
	case err != nil:
	case isKernelc(path):
		err = errors.New("it is kernelc itself")
	default:
		err = checkExecutable(path)
	}
	if err != nil {
		return "", &cuda.ToolchainError{
			Problem: "cannot use " + name + " as nvcc",
			Hint:    "set KERNELC_NVCC to a CUDA toolkit's bin/nvcc, or unset it",
			Err:     err,
		}
	}
	return path, nil
}

func findIn(dirs []string, name string, callers []string) string {
	for _, dir := range dirs {
		path := filepath.Join(dir, name)
		if checkExecutable(path) != nil {
			continue
		}
		if path = toolkit.BehindMirror(path); !slices.Contains(callers, path) && !isKernelc(path) {
			return path
		}
	}
	return ""
}

func checkExecutable(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || unix.Access(path, unix.X_OK) != nil {
		return errors.New("it is not an executable file")
	}
	return nil
}

// isKernelc recognises this executable, and a link to any installation of kernelc.
func isKernelc(path string) bool {
	chain := linkChain(path)
	return filepath.Base(chain[len(chain)-1]) == "kernelc" || paths.Same(path, "/proc/self/exe")
}

// linkChain returns path, and each path that its last element leads to in turn.
func linkChain(path string) []string {
	const maxLinks = 40 // as in Linux
	chain := []string{path}
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			dir, err := filepath.EvalSymlinks(filepath.Dir(path))
			if err != nil {
				break
			}
			target = filepath.Join(dir, target)
		}
		path = target
		chain = append(chain, path)
	}
	return chain
}

// Invocation returns the program to run for the nvcc at path, and env as that
// program should get it. A link from outside a toolkit is followed, because nvcc
// finds none of its files through one. A wrapper gets one more variable, so that
// if it calls kernelc it is not called back.
func Invocation(path string, env []string) (program string, environ []string) {
	program, native := entryPoint(path)
	if native {
		return program, env
	}
	callers := append(filepath.SplitList(envlist.Get(env, callersVariable)), path)
	return program, append(envlist.Without(env, callersVariable), callersVariable+"="+strings.Join(callers, ":"))
}

// entryPoint follows links as far as a toolkit's bin directory, and reports
// whether nvcc itself is there. A wrapper keeps the name that it was found by.
func entryPoint(path string) (entry string, native bool) {
	for _, hop := range linkChain(path) {
		if _, err := os.Stat(filepath.Join(filepath.Dir(hop), "nvcc.profile")); err == nil {
			return hop, !isScript(hop)
		}
	}
	return path, false
}

func isScript(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false // an interpreter could not read it either
	}
	defer file.Close()
	var magic [4]byte
	_, err = io.ReadFull(file, magic[:])
	return err != nil || string(magic[:]) != "\x7fELF"
}

// lookPath finds a program as a shell does, and also returns the places that
// it tried in vain.
func lookPath(name, list string) (path string, absent []string) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range absoluteDirs(list) {
		path := dir + "/" + name // not cleaned: ".." may follow a link
		if checkExecutable(path) == nil {
			return path, absent
		}
		absent = append(absent, path)
	}
	return "", absent
}
