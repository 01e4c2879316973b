package nvcc

import (
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/kernelc/kernelc/internal/nvidia/preprocessed"
)

// A follower parses preprocessed texts while they are written, so that little is
// left to do when the preprocessor ends. It saves time and changes no result.
type follower struct {
	pattern string
	parsers map[string]*preprocessed.Parser
}

// during follows the files that match the pattern for as long as run takes.
func (f *follower) during(run func()) {
	const interval = 5 * time.Millisecond
	f.parsers = map[string]*preprocessed.Parser{}
	done := make(chan struct{})
	var following sync.WaitGroup
	following.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-done:
				return
			case <-ticks:
			}
			paths, _ := filepath.Glob(f.pattern) // what it misses is parsed at the end
			for _, path := range paths {
				f.catchUp(path)
			}
		}
	})
	defer following.Wait()
	defer close(done)
	run()
}

func (f *follower) catchUp(path string) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	p := f.parser(path)
	if _, err := file.Seek(p.Size(), io.SeekStart); err == nil {
		_, _ = io.Copy(p, file)
	}
}

func (f *follower) parser(path string) *preprocessed.Parser {
	if f.parsers[path] == nil {
		f.parsers[path] = preprocessed.NewParser()
	}
	return f.parsers[path]
}

// text returns what a file holds in the end.
func (f *follower) text(path string) (*preprocessed.Text, error) {
	whole, err := os.ReadFile(path)
	return f.parser(path).Finish(whole), err
}

// all returns the text of each file that matches the pattern, or none if one cannot be read.
func (f *follower) all() (texts []*preprocessed.Text) {
	paths, _ := filepath.Glob(f.pattern) // the pattern is valid
	for _, path := range paths {
		text, err := f.text(path)
		if err != nil {
			return nil
		}
		texts = append(texts, text)
	}
	return texts
}
