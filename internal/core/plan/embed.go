package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kernelc/kernelc/internal/nvidia/cmdline"
	"github.com/kernelc/kernelc/internal/source/cpp"
)

// inline returns a request without FS, which has in Source and Headers those
// files of it that the source could include. The others stay out of the key.
func inline(req Request, parsed cmdline.List) (Request, error) {
	e := &embedded{fsys: req.FS, given: req.Headers, taken: map[string]string{}, home: ".", strayed: len(req.Headers) > 0}
	file := path.Clean(req.File)
	if req.File != "" {
		text, err := e.read(file)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w in the request's FS, whose paths begin as those of its go:embed line do", err)
		}
		if err != nil {
			return req, err
		}
		req.Source, req.File, req.Name, e.home = text+"\n", "", cmp.Or(req.Name, path.Base(file)), path.Dir(file)
	}
	options := parsed.Split()
	roots := []cpp.File[string]{
		{ID: "", Unit: cpp.Defines(slices.Concat(req.Defines, options.Defines, parsed.HostDefines()))},
		{ID: file, Unit: cpp.Parse([]byte(req.Source))},
	}
	for _, name := range options.Forced {
		roots = append(roots, e.open("", cpp.Ref{Name: name})...)
	}
	if doubts := (cpp.Walker[string]{Open: e.open}).Walk(context.Background(), roots); len(doubts) > 0 || len(options.OptionFiles) > 0 {
		e.takeAll()
	}
	if e.err != nil {
		return req, e.err
	}

	req.FS, req.Headers = nil, map[string]string{}
	if e.home != "." && e.strayed {
		// A source given as text lives at the root, so this one is included from there.
		e.taken[file], req.Source = req.Source, "#include \""+file+"\"\n"
		e.home = "."
	}
	for name, text := range e.taken {
		req.Headers[strings.TrimPrefix(name, e.home+"/")] = text
	}
	maps.Copy(req.Headers, e.given)
	return req, nil
}

// embedded collects the files of an fs.FS.
type embedded struct {
	fsys         fs.FS
	given, taken map[string]string
	size         int
	// home is the source's directory. It can serve as the root of the headers
	// unless a reference strayed from it, or given headers have their own root.
	home    string
	strayed bool
	err     error
}

func (e *embedded) open(from string, ref cpp.Ref) (files []cpp.File[string]) {
	names := []string{path.Clean(ref.Name)}
	if ref.Quoted {
		names = []string{path.Join(path.Dir(from), ref.Name), names[0]}
	}
	for i, name := range names {
		text, ok := e.given[name]
		if !ok {
			if text, ok = e.take(name); !ok {
				continue
			}
			beside := ref.Quoted && i == 0
			e.strayed = e.strayed || !beside || !strings.HasPrefix(name, e.home+"/")
		}
		files = append(files, cpp.File[string]{ID: name, Unit: cpp.Parse([]byte(text))})
		if !ref.Next {
			break
		}
	}
	return files
}

func (e *embedded) take(name string) (text string, ok bool) {
	if text, ok = e.taken[name]; ok || e.err != nil {
		return text, ok
	}
	if info, err := fs.Stat(e.fsys, name); err != nil || info.IsDir() {
		if errors.Is(err, fs.ErrPermission) {
			e.err = err
		}
		return "", false
	}
	if text, e.err = e.read(name); e.err == nil {
		e.taken[name] = text
	}
	return text, e.err == nil
}

func (e *embedded) takeAll() {
	e.strayed = true
	err := fs.WalkDir(e.fsys, ".", func(name string, _ fs.DirEntry, err error) error {
		e.take(name)
		return cmp.Or(err, e.err)
	})
	e.err = cmp.Or(e.err, err)
}

func (e *embedded) read(name string) (string, error) {
	f, err := e.fsys.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, _, err := readLimited(f, name)
	e.size += len(text)
	if e.size > MaxSourceSize {
		return "", tooLarge("the request's FS")
	}
	return string(text), err
}
