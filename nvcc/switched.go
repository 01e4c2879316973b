package nvcc

import (
	"context"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/cuda"
)

// checkWrapper returns ErrSwitched if a compile ran something other than what t
// describes. Its own account under --verbose usually settles that; where the
// job's options blur it, or the host compiler is the wrapper, Resolve does.
func (t *Toolchain) checkWrapper(ctx context.Context, w *workspace, ran plan, args []string) error {
	if ran.variables["_HERE_"] != "" && !slices.Equal(ran.location(), t.Location) {
		return ErrSwitched
	}
	if !t.HostScripted && t.explains(ran, args) {
		return nil
	}
	now, err := Resolve(ctx, t.Path, w.env, hostOptionsOf(w.options))
	if err != nil {
		return err
	}
	if now.Fingerprint != t.Fingerprint {
		return ErrSwitched
	}
	return nil
}

// explains reports whether t and args account for each program and option that ran.
func (t *Toolchain) explains(ran plan, args []string) bool {
	ours := map[string]bool{}
	for _, arg := range args {
		for word := range strings.SplitSeq(arg, ",") {
			ours[word] = true
			if name, ok := strings.CutPrefix(word, "-D"); ok {
				ours["-D"], ours[name] = true, true
			}
		}
	}
	for _, role := range []string{roleHost, roleCICC, rolePtxas} {
		if ran.steps[role] == nil {
			continue
		}
		path, _ := lookPath(ran.steps[role][0], ran.variables["PATH"])
		if !slices.Contains(t.Programs, cuda.Program{Role: role, Path: path}) {
			return false
		}
		var actual []string
		for _, word := range ran.settings(role) {
			setting := role + ": " + ran.portable(word)
			if !namesArch(word) && !ours[word] && !slices.Contains(t.Settings, setting) {
				return false
			}
			actual = append(actual, setting)
		}
		for _, setting := range t.Settings {
			if word, ok := strings.CutPrefix(setting, role+": "); ok && !namesArch(word) && !slices.Contains(actual, setting) {
				return false
			}
		}
	}
	return ran.steps[roleHost] != nil
}

func namesArch(word string) bool {
	return slices.ContainsFunc([]string{"-D__CUDA_ARCH", "compute_", "-arch=sm_"}, func(prefix string) bool {
		return strings.HasPrefix(word, prefix)
	})
}
