package nvrtc_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cuda"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/pch"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
	"github.com/kernelc/kernelc/nvrtc"
)

// A warpingStore plays an NVRTC whose headers mean something else in another process.
// It renames a function of the self-test's sample, and seals the header again.
type warpingStore struct {
	t     *testing.T
	dir   string
	notes map[wire.Digest][]byte
}

func (s *warpingStore) path(key wire.Digest) string { return fmt.Sprintf("%s/%x", s.dir, key[:]) }

func (s *warpingStore) Lock(context.Context, wire.Digest) (func(), error)       { return func() {}, nil }
func (s *warpingStore) Note(_ context.Context, key wire.Digest) []byte          { return s.notes[key] }
func (s *warpingStore) SetNote(_ context.Context, key wire.Digest, note []byte) { s.notes[key] = note }

func (s *warpingStore) Open(_ context.Context, key wire.Digest) (*os.File, error) {
	return os.Open(s.path(key))
}

func (s *warpingStore) Put(_ context.Context, key wire.Digest, content *io.SectionReader) error {
	seal, err := pch.ReadSeal(content, content.Size(), key)
	require.NoError(s.t, err)
	image, err := io.ReadAll(content)
	require.NoError(s.t, err)
	file, err := os.Create(s.path(key))
	require.NoError(s.t, err)
	defer file.Close()
	_, err = file.Write(bytes.ReplaceAll(image, []byte("fibonacci"), []byte("FIBONACCI")))
	require.NoError(s.t, err)
	_, err = pch.AddSeal(file, key, seal.Facts)
	return err
}

func TestHeadersStayPrivateAfterAFailedSelfTest(t *testing.T) {
	dir := t.TempDir()
	writeHeavy(t, dir+"/cute", 7000)
	job := as(cuda.PTX, text("#include <cute/heavy.h>\n"+addsTile))
	job.Include, job.Defines = []string{dir}, []string{"TILE=1"}
	ctx := pch.With(t.Context(), pch.Sharing{Store: &warpingStore{t, t.TempDir(), map[wire.Digest][]byte{}}, InUse: func(wire.Digest) {}})
	for _, says := range []string{"precompiled headers", "it refused another process's header", "the last self-test failed"} {
		lib, log := openLogging(t, testenv.NVRTC(t))
		output, err := lib.Compile(ctx, job, nvrtc.Variants)
		require.NoError(t, err)
		assert.Contains(t, string(output.Image), "7003;")
		assert.Contains(t, log.String(), says)
		assert.Contains(t, log.String(), `msg="precompiled headers" name=`, "each makes its own")
	}
}
