package plan

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/dustin/go-humanize"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/paths"
	"github.com/kernelc/kernelc/internal/base/rawfs"
)

// MaxSourceSize is the most text that one request may hold, in bytes.
const MaxSourceSize = 256 << 20

// readSource returns a job with the request's texts.
func readSource(req Request) (cuda.Job, error) {
	job := cuda.Job{Name: cmp.Or(req.Name, "kernel.cu"), Source: []byte(req.Source)}
	if req.File != "" {
		text, regular, err := readFile(req.Dir, req.File)
		if err != nil {
			return job, err
		}
		job.Source = text
		if regular { // what cannot be read twice is treated as text
			job.File, job.Name = req.File, path.Base(req.File)
		}
	}
	size := len(job.Source)
	for name, text := range req.Headers {
		if !fs.ValidPath(name) || name == "." {
			return job, fmt.Errorf("the header in memory %q needs a clean relative path, such as lib/util.h", name)
		}
		size += len(text)
		if size > MaxSourceSize {
			break
		}
		if job.Headers == nil {
			job.Headers = map[string][]byte{}
		}
		job.Headers[name] = []byte(text)
	}
	if size > MaxSourceSize {
		return job, tooLarge(job.Name)
	}
	return job, nil
}

func tooLarge(name string) error {
	return fmt.Errorf("%s has more than the limit of %s of source", name, humanize.IBytes(MaxSourceSize))
}

// readFile reads a file that a user named, up to MaxSourceSize.
func readFile(dir, name string) (text []byte, regular bool, err error) {
	name = paths.Join(dir, name)
	fd, err := rawfs.OpenToRead(name, 0) // os.Open would offer the file to its poller, which takes a sixth of a hit's time
	if err != nil {
		return nil, false, err
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	return readLimited(f, name)
}

func readLimited(f fs.File, name string) (text []byte, regular bool, err error) {
	info, err := f.Stat()
	if err != nil {
		return nil, false, err
	}
	if info.Size() <= MaxSourceSize {
		text, err = io.ReadAll(io.LimitReader(f, MaxSourceSize+1))
	}
	if info.Size() > MaxSourceSize || len(text) > MaxSourceSize {
		return nil, false, tooLarge(name)
	}
	return text, err == nil && info.Mode().IsRegular(), err
}
