// Package paths joins paths as the kernel and the preprocessor do. It never
// cleans them, because ".." means something else after a symbolic link.
package paths

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Join returns the path that name has when it is looked up from dir. An empty
// dir is the working directory, and an empty name is dir itself.
func Join(dir, name string) string {
	switch {
	case dir == "" || strings.HasPrefix(name, "/"):
		return name
	case name == "":
		return dir
	case strings.HasSuffix(dir, "/"):
		return dir + name
	}
	return dir + "/" + name
}

// Absolute returns a path that no longer depends on the working directory. That
// is spelled as the user's shell has it, links and all.
func Absolute(path string) (string, error) { return from(os.Getwd, path) }

// AsCompiled is Absolute with the working directory as a compiler records it, free of links.
func AsCompiled(path string) (string, error) { return from(syscall.Getwd, path) }

func from(getwd func() (string, error), path string) (string, error) {
	if strings.HasPrefix(path, "/") {
		return path, nil
	}
	wd, err := getwd()
	if err != nil {
		return "", fmt.Errorf("cannot find the working directory: %w", err)
	}
	if path == "." {
		return wd, nil
	}
	return Join(wd, path), nil
}

// Physical resolves the links in a path that exists, and returns any other as it is.
func Physical(path string) string {
	real, _ := filepath.EvalSymlinks(path)
	return cmp.Or(real, path)
}

// Same reports whether two paths lead to one file.
func Same(a, b string) bool {
	first, _ := os.Stat(a) // nil is the same as no file
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// IsExecutable reports whether a path leads to a regular file that somebody may run.
func IsExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}
