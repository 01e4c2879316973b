package workers

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/compiler"
)

// A node has a cache with one precompiled header, and has passed the self-test.
type node struct {
	t              *testing.T
	cache, include string
	value          int
}

func newNode(t *testing.T) *node {
	t.Parallel()
	n := &node{t: t, cache: t.TempDir(), include: t.TempDir()}
	writeHeavy(t, n.include, 7000)
	n.compile(7000)
	assert.Equal(t, 1, n.compile(7000).count(made))
	assert.Equal(t, 1, n.compile(7000).count("self-test of shared headers passed"))
	return n
}

// compile compiles a new variant in a new worker, and checks what the header gave.
func (n *node) compile(base int) *program {
	n.t.Helper()
	n.value++
	p := start(n.t, compiler.Config{CacheDir: n.cache})
	assert.Contains(n.t, string(p.all(heavy(n.include, n.value))[0].Image), fmt.Sprint(base+n.value, ";"))
	require.NoError(n.t, p.Close())
	return p
}

func headersIn(t *testing.T, cache string) []string {
	files, err := filepath.Glob(cache + "/entries/*/*scratch")
	require.NoError(t, err)
	return files
}

func (n *node) header() string {
	files := headersIn(n.t, n.cache)
	require.Len(n.t, files, 1)
	return files[0]
}

func TestAHeaderServesANewProcess(t *testing.T) {
	p := newNode(t).compile(7000)
	assert.Zero(t, p.count(made))
	assert.Equal(t, 1, p.count(used))
}

func TestAHeaderIsMadeOnceHoweverManyWantIt(t *testing.T) {
	t.Parallel()
	cache, include := t.TempDir(), t.TempDir()
	writeHeavy(t, include, 0)
	var programs []*program
	var running sync.WaitGroup
	for i := range 3 {
		p := start(t, compiler.Config{CacheDir: cache, Jobs: 2})
		programs = append(programs, p)
		running.Go(func() { p.all(heavy(include, 10*i), heavy(include, 10*i+1), heavy(include, 10*i+2)) })
	}
	running.Wait()
	makes, uses := 0, 0
	for _, p := range programs {
		makes, uses = makes+p.count(made), uses+p.count(used)
	}
	assert.Equal(t, 1, makes)
	assert.Equal(t, 8, uses)
}

func TestADamagedHeaderLeadsToAPlainCompileAndIsMadeAgain(t *testing.T) {
	n := newNode(t)
	time.Sleep(2100 * time.Millisecond) // so that one worker's check of the header serves the next
	for name, damage := range map[string]func([]byte) []byte{
		"one bit": func(data []byte) []byte { data[len(data)/2] ^= 1; return data },
		"cut":     func(data []byte) []byte { return data[:len(data)/2] },
	} {
		assert.Equal(t, 1, n.compile(7000).count(used), name)
		data, err := os.ReadFile(n.header())
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(n.header(), damage(bytes.Clone(data)), 0o600))
		p := n.compile(7000)
		assert.Zero(t, p.count(used), name)
		assert.Equal(t, 1, p.count("the precompiled header is damaged"), name)
		assert.Equal(t, 1, n.compile(7000).count(made), name)
	}
}

func TestASharedHeaderIsNeverStale(t *testing.T) {
	n := newNode(t)
	time.Sleep(2100 * time.Millisecond) // so that one worker's check of the header serves the next
	assert.Equal(t, 1, n.compile(7000).count(used))
	path := n.include + "/cute/heavy.h"
	info, err := os.Stat(path)
	require.NoError(t, err)
	writeHeavy(t, n.include, 8000)
	require.NoError(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
	time.Sleep(2100 * time.Millisecond)
	assert.Zero(t, n.compile(8000).count(used))
	assert.Equal(t, 1, n.compile(8000).count(used))
}

func TestAWorkerThatGoesByStatusStillSeesEveryChange(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, first, second string){
		"an edit that keeps size and time": func(t *testing.T, _, second string) {
			info, err := os.Stat(second + "/cute/heavy.h")
			require.NoError(t, err)
			writeHeavy(t, second, 8000)
			require.NoError(t, os.Chtimes(second+"/cute/heavy.h", info.ModTime(), info.ModTime()))
		},
		"a shadow": func(t *testing.T, first, _ string) { writeHeavy(t, first, 8000) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second := t.TempDir(), t.TempDir()
			writeHeavy(t, second, 7000)
			time.Sleep(2100 * time.Millisecond) // so that its status is trusted
			p := start(t, compiler.Config{Jobs: 1})
			compile := func(value int) string {
				r := heavy(second, value)
				r.Include = []string{first, second}
				return string(p.all(r)[0].Image)
			}
			for value := range 5 {
				assert.Contains(t, compile(value), fmt.Sprint(7000+value, ";"))
			}
			require.GreaterOrEqual(t, p.count(used), 3)
			change(t, first, second)
			assert.Contains(t, compile(9), "8009;")
		})
	}
}

func TestACrashWithAHeaderLeadsToAPlainCompile(t *testing.T) {
	n := newNode(t)
	p := start(t, compiler.Config{CacheDir: n.cache})
	p.all(heavy(n.include, 100))
	// The worker has checked the header, and now meets a hole where it maps it.
	require.NoError(t, os.Truncate(n.header(), 3<<20))
	assert.Contains(t, string(p.all(heavy(n.include, 200))[0].Image), "7200;")
	assert.Equal(t, 1, p.count("compiling again without a precompiled header")+p.count("a precompiled header was refused"), p.log)
	assert.Zero(t, n.compile(7000).count(used))
}

func TestHeadersStayPrivateInACacheThatIsTooSmall(t *testing.T) {
	t.Parallel()
	cache, include := t.TempDir(), t.TempDir()
	writeHeavy(t, include, 0)
	p := start(t, compiler.Config{CacheDir: cache, Jobs: 1, MaxSize: 4 << 20})
	p.all(heavy(include, 1), heavy(include, 2), heavy(include, 3))
	assert.Equal(t, 2, p.count(used))
	assert.Empty(t, headersIn(t, cache))
}
