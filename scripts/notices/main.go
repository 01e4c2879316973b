// Command notices prints the licences and notices of the code of others that is
// linked into some programs, as those licences ask of whoever passes the programs on.
//
//	go run ./scripts/notices PACKAGE...
//
// GOFLAGS and CGO_ENABLED must be those of the build. A module without a licence is an error.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const preface = `kernelc and kernelcd contain code of others, unchanged, under the terms below.
The source of each module can be had from https://pkg.go.dev/MODULE@VERSION, and
is in the directory vendor of kernelc's source archive. Go's is at https://go.dev/dl.
`

var (
	licence = regexp.MustCompile(`^(?i:(un)?licen[cs]e|copying)([-_][^.]+)?(\.txt|\.md)?$`)
	notice  = regexp.MustCompile(`^(?i:notice|patents|copyright)(\.txt|\.md)?$`)
)

// A pkg is what go list says of a package.
type pkg struct {
	ImportPath, Dir, Root string
	Module                *module // nil in the standard library
}

type module struct {
	Path, Version string
	Main          bool
}

func main() {
	log.SetFlags(0)
	packages, err := linked(os.Args[1:])
	if err != nil {
		log.Fatal(err)
	}
	text, err := notices(packages)
	if err == nil {
		_, err = fmt.Print(text)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func linked(programs []string) (packages []pkg, err error) {
	cmd := exec.Command("go", append([]string{"list", "-deps", "-json=ImportPath,Dir,Root,Module"}, programs...)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	for list := json.NewDecoder(bytes.NewReader(out)); err == nil && list.More(); {
		var p pkg
		err = list.Decode(&p)
		packages = append(packages, p)
	}
	return packages, err
}

// notices gives each text once, after the names of all the files that have it.
func notices(packages []pkg) (string, error) {
	texts := map[string]string{} // by name
	for _, p := range packages {
		if p.Module != nil && p.Module.Main {
			continue
		}
		if err := collect(p, texts); err != nil {
			return "", err
		}
	}
	var order []string
	names := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		text := texts[name]
		if names[text] == nil {
			order = append(order, text)
		}
		names[text] = append(names[text], name)
	}
	var out strings.Builder
	out.WriteString(preface)
	rule := strings.Repeat("=", 80)
	for _, text := range order {
		fmt.Fprintf(&out, "\n%s\n%s\n%s\n\n%s\n", rule, strings.Join(names[text], "\n"), rule, text)
	}
	return out.String(), nil
}

// collect adds the texts from a package's directory up to its module's, since a
// package that was copied into a module brings a licence of its own.
func collect(p pkg, texts map[string]string) error {
	owner, root := "Go "+runtime.Version(), p.Root
	if p.Module != nil {
		// A vendored module has no directory in go list.
		owner, root = p.Module.Path+"@"+p.Module.Version, strings.TrimSuffix(p.Dir, strings.TrimPrefix(p.ImportPath, p.Module.Path))
	}
	licensed := false
	for dir := p.Dir; len(dir) >= len(root); dir = filepath.Dir(dir) {
		files, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, file := range files {
			isLicence := licence.MatchString(file.Name())
			if file.IsDir() || !isLicence && !notice.MatchString(file.Name()) {
				continue
			}
			path := filepath.Join(dir, file.Name())
			text, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			texts[owner+": "+path[len(root)+1:]] = strings.Trim(string(text), "\r\n")
			licensed = licensed || isLicence
		}
	}
	if !licensed {
		return fmt.Errorf("%s has no licence in %s, so it may not be passed on", owner, root)
	}
	return nil
}
