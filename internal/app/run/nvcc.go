package run

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/kernelc/kernelc/internal/app/dropin"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/nvidia/toolkit"
)

// compilerVariables are those by which a user chooses the nvcc of one client.
const compilerVariables = "DG_JIT_NVCC_COMPILER EP_JIT_NVCC_COMPILER FLASHINFER_NVCC NVCC OCCA_CUDA_COMPILER PYTORCH_NVCC"

// hookNVCC puts a mirror in the place of each nvcc that the environment leads
// to. A client still makes its own choice among them, and the mirror that it
// takes runs the drop-in with the nvcc that it would have taken.
func (e *Environment) hookNVCC() error {
	e.set(dropin.RunVariable, "1")
	var errs []error
	replace := func(name, nvcc string, value func(m mirror) string) {
		if !dropin.IsOtherNVCC(nvcc) {
			return
		}
		m, err := e.mirror(nvcc)
		if err == nil {
			e.set(name, value(m))
		}
		errs = append(errs, err)
	}
	for name := range strings.FieldsSeq(compilerVariables) {
		replace(name, e.get(name), mirror.nvcc)
	}
	for _, name := range []string{"CUDA_HOME", "CUDA_PATH"} {
		if root := e.get(name); root != "" {
			replace(name, root+"/bin/nvcc", func(m mirror) string { return m.root })
		}
	}
	dirs := filepath.SplitList(e.get("PATH"))
	if i, nvcc := e.nvccOnPath(dirs); len(dirs) > 0 {
		replace("PATH", nvcc, func(m mirror) string { return strings.Join(slices.Insert(dirs, i, m.pathDir()), ":") })
	}
	return errors.Join(errs...)
}

// nvccOnPath returns the first nvcc in some directories, and the index of its own. With none, clients turn to
// /usr/local/cuda, or some to pip's nvcc. So that of /usr/local/cuda counts as coming last, if nothing competes with it.
func (e *Environment) nvccOnPath(dirs []string) (int, string) {
	for i, dir := range dirs {
		if path := filepath.Join(dir, "nvcc"); paths.IsExecutable(path) {
			return i, path
		}
	}
	inWheel := func(dir string) bool {
		found, _ := filepath.Glob(dir + "/*/bin/nvcc") // an odd path has none
		return len(found) > 0
	}
	if e.get("CUDA_HOME")+e.get("CUDA_PATH") != "" || slices.ContainsFunc(toolkit.WheelDirs(e.List), inWheel) {
		return 0, ""
	}
	return len(dirs), "/usr/local/cuda/bin/nvcc"
}

// A mirror has links to all that lies beside an nvcc and beside its directory, and a script in the place of that nvcc.
type mirror struct{ root, real string }

func (m mirror) bin() string  { return filepath.Join(m.root, filepath.Base(filepath.Dir(m.real))) }
func (m mirror) nvcc() string { return filepath.Join(m.bin(), filepath.Base(m.real)) }

// pathDir holds only nvcc, since the real directory may also have a Python that a link would take out of its environment.
func (m mirror) pathDir() string { return m.root + "/on-path" }

// mirror makes the mirror of an nvcc, or adds what it lacks.
func (e *Environment) mirror(nvcc string) (mirror, error) {
	dir, dirErr := e.dir()
	self, selfErr := os.Executable()
	if err := errors.Join(dirErr, selfErr); err != nil {
		return mirror{}, err
	}
	nvcc = filepath.Clean(nvcc)
	sum := sha256.Sum256([]byte(self + "\x00" + nvcc))
	m := mirror{root: fmt.Sprintf("%s/cuda-%x", dir, sum[:6]), real: nvcc}
	err := errors.Join(os.MkdirAll(m.bin(), 0o700), os.MkdirAll(m.pathDir(), 0o700))
	if err == nil {
		err = e.addNVCC(m, self)
	}
	if err == nil {
		err = errors.Join(linkAll(filepath.Dir(nvcc), m.bin()), linkAll(filepath.Dir(filepath.Dir(nvcc)), m.root))
	}
	if err != nil {
		return m, fmt.Errorf("cannot put kernelc before %s: %w", nvcc, err)
	}
	return m, nil
}

// addNVCC writes a mirror's script, which outlasts kernelc in case a build directory remembers it.
func (e *Environment) addNVCC(m mirror, self string) error {
	script := fmt.Sprintf("#!/bin/sh\n[ -x %[1]s ] && exec %[1]s nvcc %[2]s \"$@\"\nexec %[2]s \"$@\"\n", shellquote.Join(self), shellquote.Join(m.real))
	onPath := m.nvcc()
	// A client that resolves a link to nvcc must still come to the toolkit behind it.
	if target, err := filepath.EvalSymlinks(m.real); err == nil && filepath.Base(target) == "nvcc" && isLink(m.real) {
		behind, err := e.mirror(target)
		if err != nil {
			return err
		}
		onPath = behind.nvcc()
	}
	err := errors.Join(link(m.real, m.bin()+"/"+toolkit.RealNVCCLink), link(m.real, m.pathDir()+"/"+toolkit.RealNVCCLink))
	if _, absent := os.Lstat(m.nvcc()); err == nil && absent != nil {
		err = writeScript(m.nvcc(), script)
	}
	if err != nil {
		return err
	}
	return link(onPath, m.pathDir()+"/nvcc")
}

// writeScript publishes a script whole, and executable from its first moment.
func writeScript(path, text string) error {
	draft := path + "." + rand.Text()
	if err := os.WriteFile(draft, []byte(text), 0o700); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// cached returns the program to start for one at path, which differs only if it is nvcc itself.
func (e *Environment) cached(path string) string {
	if dropin.IsOtherNVCC(path) {
		if m, err := e.mirror(path); err == nil { // otherwise hookNVCC has warned
			return m.nvcc()
		}
	}
	return path
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// linkAll gives the directory to a link for each entry of from that it lacks.
func linkAll(from, to string) error {
	wanted, fromErr := os.ReadDir(from)
	present, toErr := os.ReadDir(to)
	err := errors.Join(fromErr, toErr)
	for i := 0; i < len(wanted) && err == nil; i++ {
		name := wanted[i].Name()
		if _, ok := slices.BinarySearchFunc(present, name, func(e fs.DirEntry, name string) int { return strings.Compare(e.Name(), name) }); !ok {
			err = link(filepath.Join(from, name), filepath.Join(to, name))
		}
	}
	return err
}

// link makes a link, unless this or another process has done so.
func link(target, path string) error {
	if err := os.Symlink(target, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
