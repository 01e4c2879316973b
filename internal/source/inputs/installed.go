package inputs

import (
	"fmt"
	"slices"
	"time"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/nvidia/nvrtccall"
)

// installedAge tells installed headers from those that a program makes for one compile, and then removes.
const installedAge = time.Minute

// Installed is the status of the paths that a call of NVRTC has looked at, none of which has changed lately.
type Installed struct {
	paths  []string
	stamps []Stamp
}

// Installed returns the status of the paths that a call has tried, or nil if any is new.
func (t *Tracker) Installed(job *cuda.Job, tried []string) *Installed {
	// Files come and go in the working directory, and those that matter are among the paths.
	paths := slices.DeleteFunc(slices.Clone(tried), func(path string) bool { return squeeze(path) == squeeze(job.Dir) })
	if dir := nvrtccall.NameDir(job.Name); dir != "" {
		paths = append(paths, dir)
	}
	in := &Installed{paths, stampAll(paths, 0)}
	since := t.now().Add(-installedAge)
	if slices.ContainsFunc(in.stamps, func(s Stamp) bool { return s.ChangedSince(since) }) {
		return nil
	}
	return in
}

// Unchanged checks that no file has come, gone or changed. A scan alone would not miss
// one that the compiler only tested for. A nil Installed has nothing to check.
func (in *Installed) Unchanged() error {
	if in == nil {
		return nil
	}
	now := stampAll(in.paths, 0)
	for i, was := range in.stamps {
		if now[i] != was && (!was.dir() || now[i].inode() != was.inode()) {
			return fmt.Errorf("%s: %w", in.paths[i], ErrEdited)
		}
	}
	return nil
}
