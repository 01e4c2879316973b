// Package mpitest runs commands and test functions as real MPI jobs.
//
// A job has a deadline, leaves no process behind, and can be spread over
// pretend nodes that each have their own host name, /tmp and /dev/shm.
package mpitest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

// A Launcher is an installed mpirun.
type Launcher struct {
	// Name is openmpi4, openmpi5, mpich4, mpich5, abi (MPICH 5 with its
	// standard-ABI library), intelmpi or mvapich for the ones that CI has.
	Name string
	Path string
	// Library is what the ranks get as KERNELC_MPI_LIB. If it is empty they
	// find the launcher's own.
	Library string
}

// IsOpenMPI tells Open MPI's launchers from MPICH's.
func (l Launcher) IsOpenMPI() bool { return strings.HasPrefix(l.Name, "openmpi") }

// Env returns what the library's module file would set.
func (l Launcher) Env() []string {
	if l.Name != "intelmpi" {
		return nil
	}
	prefix := filepath.Dir(filepath.Dir(l.Path))
	return []string{"I_MPI_ROOT=" + prefix, "FI_PROVIDER_PATH=" + filepath.Join(prefix, "lib")}
}

// installed lists what is on this machine, the quickest to start first.
var installed = sync.OnceValue(func() []Launcher {
	var all []Launcher
	seen := map[string]bool{}
	add := func(name, program, library string) {
		path, err := exec.LookPath(program)
		if err != nil {
			return
		}
		target, _ := filepath.EvalSymlinks(path)
		if name == "" && !seen[target] {
			name = identify(path)
		}
		if _, err := os.Stat(library); name == "" || seen[name] || library != "" && err != nil {
			return
		}
		seen[name], seen[target] = true, true
		all = append(all, Launcher{Name: name, Path: path, Library: library})
	}
	tools, _ := filepath.EvalSymlinks(filepath.Join(testenv.Root(), ".tools"))
	add("openmpi5", filepath.Join(tools, "openmpi5/bin/mpirun"), "")
	add("mpich5", filepath.Join(tools, "mpich5/bin/mpiexec"), "")
	add("abi", filepath.Join(tools, "mpich5/bin/mpiexec"), filepath.Join(tools, "mpich5/lib/libmpi_abi.so.1"))
	add("", "mpirun.openmpi", "")
	add("", "mpiexec.mpich", "")
	add("intelmpi", filepath.Join(tools, "intelmpi/bin/mpiexec"), "")
	add("mvapich", filepath.Join(tools, "mvapich/bin/mpiexec"), "")
	add("", "mpirun", "")
	return all
})

// identify names a launcher by its implementation and release, or returns "".
func identify(path string) string {
	text, _ := exec.Command(path, "--version").CombinedOutput()
	match := regexp.MustCompile(`(?s)(Open MPI|OpenRTE|HYDRA).*?(\d+)\.`).FindSubmatch(text)
	switch {
	case match == nil:
		return ""
	case string(match[1]) == "HYDRA":
		return "mpich" + string(match[2])
	}
	return "openmpi" + string(match[2])
}

// Launchers returns the installed launchers. CI must have all seven; a
// workstation needs only one.
func Launchers(t testing.TB) []Launcher {
	t.Helper()
	if p, ok := ownParent(); ok {
		return []Launcher{p.Launcher}
	}
	if os.Getenv("CI") != "" {
		for _, name := range []string{"openmpi4", "openmpi5", "mpich4", "mpich5", "abi", "intelmpi", "mvapich"} {
			Named(t, name)
		}
	}
	if len(installed()) == 0 {
		testenv.Missing(t, "mpirun")
	}
	return installed()
}

// Default returns one launcher, for tests to which it does not matter which.
func Default(t testing.TB) Launcher {
	t.Helper()
	return Launchers(t)[0]
}

// Named returns the launcher with the given [Launcher.Name].
func Named(t testing.TB, name string) Launcher {
	t.Helper()
	if p, ok := ownParent(); ok && p.Launcher.Name == name {
		return p.Launcher
	}
	for _, l := range installed() {
		if l.Name == name {
			return l
		}
	}
	testenv.Missing(t, "the MPI launcher "+name)
	return Launcher{}
}

// Each runs f as a subtest for every installed launcher.
func Each(t *testing.T, f func(*testing.T, Launcher)) {
	t.Helper()
	for _, l := range Launchers(t) {
		t.Run(l.Name, func(t *testing.T) { f(t, l) })
	}
}

// EachFamily is [Each] for one launcher of Open MPI and one of MPICH.
func EachFamily(t *testing.T, f func(*testing.T, Launcher)) {
	t.Helper()
	seen := map[bool]bool{}
	for _, l := range Launchers(t) {
		if !seen[l.IsOpenMPI()] {
			seen[l.IsOpenMPI()] = true
			t.Run(l.Name, func(t *testing.T) { f(t, l) })
		}
	}
}
