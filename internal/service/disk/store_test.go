package disk

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/testkit/testenv"
)

func TestMain(m *testing.M) {
	RunIfWorker()
	os.Exit(m.Run())
}

// inBothPlaces runs a test with Badger in this process, and with it in a worker.
func inBothPlaces(t *testing.T, test func(t *testing.T, worker bool)) {
	t.Run("Local", func(t *testing.T) { test(t, false) })
	t.Run("Worker", func(t *testing.T) { test(t, true) })
}

func open(t testing.TB, cfg Config) *Store {
	t.Helper()
	s, err := Open(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func keyOf(i int) cache.Key { return sha256.Sum256(fmt.Append(nil, i)) }

func dataOf(i, size int) []byte { return bytes.Repeat([]byte{byte(i), byte(i >> 8)}, size/2) }

func put(t testing.TB, s *Store, i, size int) {
	t.Helper()
	require.NoError(t, s.Put(t.Context(), keyOf(i), dataOf(i, size)))
}

// plant stores bytes without sealing them.
func plant(t testing.TB, s *Store, key cache.Key, raw []byte) {
	t.Helper()
	require.NoError(t, s.db.set(key, raw))
	s.index.add(key, int64(len(raw)))
}

// diskUsage counts blocks, since Badger's open files are sparse.
func diskUsage(s *Store) (size int64) {
	files, _ := os.ReadDir(s.dir)
	for _, file := range files {
		var stat syscall.Stat_t
		if syscall.Stat(filepath.Join(s.dir, file.Name()), &stat) == nil {
			size += stat.Blocks * 512
		}
	}
	return size
}

func TestTheLeastRecentlyUsedAreEvicted(t *testing.T) {
	const limit = 1 << 20
	s := open(t, Config{Dir: t.TempDir(), MaxSize: limit})
	for i := range 300 {
		put(t, s, i, 10<<10)
		require.LessOrEqual(t, s.Usage().Size, int64(limit))
		_, err := s.Get(t.Context(), keyOf(0))
		require.NoError(t, err, "the oldest record is in use")
	}
	usage := s.Usage()
	assert.EqualValues(t, 300, usage.Entries+usage.Evicted)
	assert.Greater(t, usage.Size, int64(limit*8/10))
	for i := 1; i < 300; i++ {
		_, err := s.Get(t.Context(), keyOf(i))
		assert.Equal(t, int64(i) > usage.Evicted, err == nil, "record %d", i)
	}
}

func TestARestartKeepsTheCountAndAppliesALowerLimit(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, worker bool) {
		dir := t.TempDir()
		s := open(t, Config{Dir: dir, Worker: worker})
		for i := range 100 {
			put(t, s, i, 20<<10)
		}
		before := s.Usage()
		require.NoError(t, s.Close())

		s = open(t, Config{Dir: dir, Worker: worker})
		assert.Equal(t, before.Entries, s.Usage().Entries)
		assert.InEpsilon(t, before.Size, s.Usage().Size, 0.001)
		require.NoError(t, s.Close())

		s = open(t, Config{Dir: dir, MaxSize: 1 << 20, Worker: worker})
		assert.LessOrEqual(t, s.Usage().Size, int64(1<<20))
		_, err := s.Get(t.Context(), keyOf(0))
		assert.ErrorIs(t, err, cache.ErrNotFound)
		_, err = s.Get(t.Context(), keyOf(99))
		assert.NoError(t, err)
	})
}

func TestTheSpaceOfEvictedRecordsComesBackWhileOthersAreRead(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, worker bool) {
		const limit, size, hot = 16 << 20, 64 << 10, 25
		s := open(t, Config{Dir: t.TempDir(), MaxSize: limit, Worker: worker})
		var readers sync.WaitGroup
		defer readers.Wait()
		done := make(chan struct{})
		defer close(done)

		// Every file of the log starts with some records in use, which the collector must move.
		for i := range hot * 8 {
			put(t, s, i, size)
		}
		read := func(i int) bool {
			got, err := s.Get(t.Context(), keyOf(8*i))
			return assert.NoError(t, err) && assert.True(t, bytes.Equal(dataOf(8*i, size), got))
		}
		readers.Go(func() {
			for read(rand.N(hot)) {
				select {
				case <-done:
					return
				case <-time.After(100 * time.Microsecond):
				}
			}
		})
		for i := hot * 8; i < 4*limit/size; i++ {
			put(t, s, i, size)
			require.True(t, read(i%hot))
		}
		if !assert.Eventually(t, func() bool { return diskUsage(s) < limit*3/2 }, time.Minute, 20*time.Millisecond) {
			t.Logf("the directory takes %d MiB", diskUsage(s)>>20)
		}
	})
}

func TestTheSpaceOfReplacedRecordsComesBack(t *testing.T) {
	s := open(t, Config{Dir: t.TempDir(), MaxSize: 8 << 20})
	for range 300 {
		put(t, s, 1, 100<<10)
	}
	assert.Eventually(t, func() bool { return diskUsage(s) < 5<<20 }, time.Minute, 20*time.Millisecond)
	assert.Zero(t, s.Usage().Evicted)
}

func TestARecordTooLargeForTheStoreEvictsNothing(t *testing.T) {
	s := open(t, Config{Dir: t.TempDir(), MaxSize: 100 << 10})
	put(t, s, 1, 1000)
	assert.ErrorIs(t, s.Put(t.Context(), keyOf(2), make([]byte, 100<<10)), syscall.EFBIG)
	assert.EqualValues(t, 1, s.Usage().Entries)
}

func TestItOpensBesideTheEmptyLogsThatAKillLeaves(t *testing.T) {
	for _, name := range []string{"00009.mem", "000009.vlog"} {
		dir := t.TempDir()
		s := open(t, Config{Dir: dir})
		put(t, s, 1, 1000)
		require.NoError(t, s.Close())

		empty := filepath.Join(dir, databaseDir, name)
		testenv.WriteFile(t, empty, "")
		_, err := open(t, Config{Dir: dir}).Get(t.Context(), keyOf(1))
		assert.NoError(t, err, name)
	}
}

func TestALogCutByAPowerFailureIsDamageThatPutRepairs(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, worker bool) {
		dir := t.TempDir()
		s := open(t, Config{Dir: dir, Worker: worker})
		put(t, s, 1, 10000)
		require.NoError(t, s.Close())
		require.NoError(t, os.Truncate(filepath.Join(dir, databaseDir, "000001.vlog"), 5000))

		s = open(t, Config{Dir: dir, Worker: worker})
		_, err := s.Get(t.Context(), keyOf(1))
		require.ErrorIs(t, err, cache.ErrDamaged)
		put(t, s, 1, 10000)
		_, err = s.Get(t.Context(), keyOf(1))
		assert.NoError(t, err)
	})
}

func TestAFullDiskIsAnErrorAndNotACrash(t *testing.T) {
	disk := testenv.SmallDisk(t, 32)
	s := open(t, Config{Dir: disk.Root, MaxSize: 64 << 20})
	var err error
	for i := 0; err == nil; i++ {
		err = s.Put(t.Context(), keyOf(i), make([]byte, 1<<20))
	}
	require.ErrorIs(t, err, syscall.ENOSPC)

	// Another program takes the rest.
	free := disk.Fill(t)
	assert.ErrorIs(t, s.collect(t.Context()), syscall.ENOSPC)
	assert.ErrorIs(t, s.Close(), syscall.ENOSPC)
	_, err = s.Get(t.Context(), keyOf(0))
	assert.NoError(t, err)
	free()
}

func TestTheSpaceForARecordIsTakenBeforeItIsWritten(t *testing.T) {
	s := open(t, Config{Dir: t.TempDir()})
	put(t, s, 0, 1<<20)
	before := diskUsage(s)
	require.NoError(t, s.reserveFor(4<<20))
	assert.InDelta(t, before+4<<20, diskUsage(s), 3<<20)
}

func TestTheSpaceThatIsTakenAheadDoesNotGrowWithEachRecord(t *testing.T) {
	s := open(t, Config{Dir: testenv.SmallDisk(t, 256).Root})
	for i := range 300 {
		put(t, s, i, 3000)
	}
	assert.Less(t, diskUsage(s), int64(2<<20))
	before := diskUsage(s)
	require.NoError(t, s.reserveFor(4<<20))
	assert.InDelta(t, before+4<<20, diskUsage(s), 64<<10)
}

func TestASecondOpenNamesTheHolderUntilItCloses(t *testing.T) {
	dir := t.TempDir()
	s := open(t, Config{Dir: dir})
	_, err := Open(Config{Dir: dir})
	var held *HeldError
	require.ErrorAs(t, err, &held)
	assert.Contains(t, held.Holder, fmt.Sprintf("process %d ", os.Getpid()))

	require.NoError(t, s.Close())
	assert.ErrorIs(t, s.Put(t.Context(), keyOf(1), nil), fs.ErrClosed)
	put(t, open(t, Config{Dir: dir}), 1, 0)
}

func BenchmarkAppendSealed(b *testing.B) {
	s := open(b, Config{Dir: b.TempDir()})
	keys := make([]cache.Key, 10_000)
	for i := range keys {
		put(b, s, i, 4<<10)
		keys[i] = keyOf(i)
	}
	buf := make([]byte, 0, 8<<10)
	for b.Loop() {
		if _, err := s.AppendSealed(b.Context(), buf, keys[rand.N(len(keys))]); err != nil {
			b.Fatal(err)
		}
	}
}

func TestAnEntryThatIsCutOrAnothersYieldsNoValue(t *testing.T) {
	key := keyOf(1)
	entry := slices.Concat([]byte{0, 0, 40, 5, 0}, key[:], []byte("_versioncubin_crc"))
	assert.Equal(t, "cubin", string(valueOf(entry, key)))
	assert.Nil(t, valueOf(entry, keyOf(2)))
	assert.Nil(t, valueOf(make([]byte, len(entry)), cache.Key{}))
	for n := range entry {
		assert.Nil(t, valueOf(entry[:n], key), "%d bytes", n)
	}
}

func TestRecordsThatARewriteMovedAreReadWhetherOrNotItsReportArrives(t *testing.T) {
	s := open(t, Config{Dir: t.TempDir(), MaxSize: 8 << 20, Worker: true})
	s.stop()
	s.collecting.Wait()
	put(t, s, 0, 1000)
	for range 30 {
		put(t, s, 1, 100<<10)
	}
	require.NoError(t, s.compact())
	worker := s.db.(*supervisor).worker
	for moved := false; !moved; {
		lost, err := call(worker, "Rewrite", none{})
		require.NoError(t, err)
		require.True(t, lost.Found)
		if moved = slices.ContainsFunc(lost.Records, func(p placement) bool { return p.Key == keyOf(0) }); !moved {
			_, err = call(worker, "Unpin", none{})
			require.NoError(t, err)
		}
	}
	worker.kill()
	_, err := s.Get(t.Context(), keyOf(0))
	require.NoError(t, err)

	require.NoError(t, s.collect(t.Context()))
	_, err = s.Get(t.Context(), keyOf(0))
	assert.NoError(t, err)
}

// Each number of inodes lets a compaction get one file further.
func TestACompactionThatCannotMakeAFileLosesNothing(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, worker bool) {
		disk := testenv.SmallDisk(t, 32)
		cfg := Config{Dir: filepath.Join(disk.Root, "cache"), MaxSize: 8 << 20, Worker: worker}
		for left, done := 0, false; !done; left++ {
			s := open(t, cfg)
			s.stop()
			s.collecting.Wait()
			put(t, s, left, 1000)
			var spare []string
			for i := range left {
				spare = append(spare, testenv.WriteFile(t, filepath.Join(disk.Root, fmt.Sprint(i)), ""))
			}
			free := disk.FillInodes(t)
			for _, file := range spare {
				require.NoError(t, os.Remove(file))
			}
			done = s.compact() == nil
			free()
			require.NoError(t, s.Close())

			s = open(t, cfg)
			require.EqualValues(t, left+1, s.Usage().Entries, "%d inodes", left)
			require.NoError(t, s.Close())
		}
	})
}
