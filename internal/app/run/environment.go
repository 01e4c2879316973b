package run

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/config"
	"github.com/kernelc/kernelc/internal/base/envlist"
)

// An Environment is the variables that a program will get, and what hooks need to add to them.
type Environment struct {
	List     []string // as NAME=VALUE
	settings config.Settings
	// dir returns a directory for the files that hooks make, such as libraries and
	// links. It is the user's own and exists, programs can run from it, and its path
	// can go into any list of paths. Nothing in it is ever removed, and many
	// processes use it at once: name a file after its content, and publish it whole.
	dir func() (string, error)
}

// get returns the value of a variable, or "".
func (e *Environment) get(name string) string { return envlist.Get(e.List, name) }

// set gives a variable a value.
func (e *Environment) set(name, value string) {
	e.List = append(envlist.Without(e.List, name), name+"="+value)
}

// findDir prefers the user's cache directory, since other nodes mostly see it too,
// and a launcher hands them the paths that hooks have put into variables.
func (e *Environment) findDir() (string, error) {
	places := []func() string{
		func() string { return below(e.get("XDG_CACHE_HOME"), "kernelc-run") },
		func() string { return below(e.get("HOME"), ".cache/kernelc-run") },
		func() string { return below(e.settings.CacheDir, "run") },
		func() string {
			private, _ := cache.DefaultDirs(envlist.Without(e.List, "XDG_CACHE_HOME", "HOME"), nil)
			return below(private, "run")
		},
	}
	var faults []string
	for _, place := range places {
		dir := place()
		if dir == "" {
			continue
		}
		err := prepareDir(dir)
		if err == nil {
			return dir, nil
		}
		faults = append(faults, fmt.Sprintf("%s: %v", dir, err))
	}
	return "", fmt.Errorf("there is no directory for kernelc's hooks (%s); set XDG_CACHE_HOME to one of your own", strings.Join(faults, "; "))
}

// below returns a path in parent, or "" unless that is absolute.
func below(parent, name string) string {
	if !filepath.IsAbs(parent) {
		return ""
	}
	return filepath.Join(parent, name)
}

// listSeparators end a path in LD_PRELOAD, PATH or a command line, or have a meaning there.
const listSeparators = " \t\n:;$'\"\\"

func prepareDir(dir string) error {
	if strings.ContainsAny(dir, listSeparators) {
		return errors.New("its path cannot go into a list of paths")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return errors.Unwrap(err)
	}
	var status unix.Stat_t
	var fs unix.Statfs_t
	switch err := errors.Join(unix.Stat(dir, &status), unix.Statfs(dir, &fs)); {
	case err != nil:
		return err
	case int(status.Uid) != os.Geteuid() && status.Uid != 0:
		return fmt.Errorf("it belongs to user %d", status.Uid)
	case fs.Flags&unix.ST_NOEXEC != 0:
		return errors.New("its file system is mounted with noexec")
	}
	return unix.Access(dir, unix.W_OK)
}
