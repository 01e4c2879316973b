package collective

import (
	"encoding/hex"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelc/kernelc/cache"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func sampleTask() Task { return Task{ID: ID{1}, Backend: 1, Body: []byte("body"), Requester: 3} }

func sampleJobInfo() JobInfo {
	return JobInfo{Nodes: 300, HasToolchain: [Backends]bool{true, false}, PerNode: true}
}

func sampleRankInfo() rankInfo {
	return rankInfo{Sites: [Backends]ID{{2}, {3}}, CacheDir: ID{4}, CPUs: []int{0, 130}, Wants: []Task{sampleTask()}}
}

func sampleNodeInfo() nodeInfo {
	return nodeInfo{
		Tasks:       []nodeTask{{Task: sampleTask(), Site: ID{2}, Leader: 1, CacheOwners: []int{1, 2}}},
		DefaultSite: [Backends]ID{{}, {3}}, DefaultLeader: [Backends]int{-1, 1}, CPUs: []int{5},
	}
}

func sampleNodeStatus() nodeStatus {
	return nodeStatus{Tasks: []taskStatus{{Index: 1, Leader: 2, Task: sampleTask(), Toolchain: ID{5}, Cached: true, Cost: 6, Measured: true}}, DefaultLeader: [Backends]int{0, -1}, Slots: 16}
}

func sampleBacklog() backlog {
	return backlog{Groups: []ID{{1}, {2}}, Load: 3}
}

func sampleSchedule() nodeSchedule {
	task := sampleTask()
	return nodeSchedule{Missing: true, Exchange: true, Assignments: []assignment{
		{Index: 1, Leader: 2, Foreign: &task, Group: ID{6}, Build: true, Mode: FetchOnly, Fallback: NodeOnly, Publish: true, Export: true, Import: true, Cost: 7, Movable: true},
		{Build: true, Export: true}, {Publish: true, Export: true},
	}}
}

func samplePoll() poll {
	return poll{Busy: true, Room: true, Surplus: true, Cancelled: &Cancelled{Rank: 7, Host: "node07", Timeout: true}, Tally: Tally{
		Compiled: 3, Failures: []Failure{{ID: ID{7}, Detail: []byte("why"), Others: 4}},
		FailedTasks: []ID{{8}, {9}}, Failed: 2, FirstToWarn: map[string]int{"shared": 1, "remote": 5},
	}}
}

// golden checks that data is what this version of the protocol has always sent.
func golden(t *testing.T, name string, data []byte) {
	t.Helper()
	path := filepath.Join("testdata", fmt.Sprintf("v%d-%s.hex", version, name))
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(hex.Dump(data)), 0o644))
	}
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(stored), hex.Dump(data), "a changed message needs a new version")
}

// requireFull fails for a field that a sample leaves out, and so would not miss.
func requireFull(t *testing.T, name string, v reflect.Value) {
	t.Helper()
	require.False(t, v.IsZero(), "the sample lacks %s", name)
	switch v = reflect.Indirect(v); {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			requireFull(t, name+"."+v.Type().Field(i).Name, v.Field(i))
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		requireFull(t, name, v.Index(0))
	}
}

func checkMessage[T any, M message[T]](t *testing.T, name string, sample T) {
	t.Helper()
	requireFull(t, name, reflect.ValueOf(sample))
	data := encode[T, M](sample)
	golden(t, name, data)
	again, err := decode[T, M](data)
	require.NoError(t, err)
	assert.Equal(t, sample, again)
	for i := range data {
		damaged := slices.Clone(data)
		damaged[i]++
		_, err := decode[T, M](damaged)
		require.ErrorIs(t, err, ErrDamaged, "%s, byte %d", name, i)
	}
}

func TestMessagesKeepTheirBytesAndAllTheirFields(t *testing.T) {
	checkMessage(t, "job-info", sampleJobInfo())
	checkMessage(t, "rank-info", sampleRankInfo())
	checkMessage(t, "node-info", sampleNodeInfo())
	checkMessage(t, "node-status", sampleNodeStatus())
	checkMessage(t, "schedule", sampleSchedule())
	checkMessage(t, "backlog", sampleBacklog())
	checkMessage(t, "poll", samplePoll())
}

func TestTheMessagesOfVersion1AreRefused(t *testing.T) {
	paths, _ := filepath.Glob("testdata/v1-*.hex")
	require.NotEmpty(t, paths)
	for _, path := range paths {
		dump, err := os.ReadFile(path)
		require.NoError(t, err)
		var digits strings.Builder
		for line := range strings.Lines(string(dump)) {
			digits.WriteString(strings.ReplaceAll(line[10:58], " ", ""))
		}
		data, err := hex.DecodeString(digits.String())
		require.NoError(t, err)
		_, err = decode[JobInfo](data)
		assert.ErrorContains(t, err, "another release", path)
	}
}

func anyID(ID) bool { return true }

func sampleBulk() []byte {
	return join([][]byte{pack([]taggedProduct{{ID{1}, []byte("one")}, {ID{2}, nil}}), pack(nil), pack([]taggedProduct{{ID{1}, []byte("two")}})})
}

func TestABulkKeepsItsBytes(t *testing.T) {
	golden(t, "bulk", sampleBulk())
	assert.Equal(t, map[ID][][]byte{{1}: {[]byte("one"), []byte("two")}}, unpack(anyID, sampleBulk()))
}

// reread returns what a record holds, if that is a T, once it has come through a second trip.
func reread[T any, M message[T]](t *testing.T, record []byte) []T {
	t.Helper()
	v, err := decode[T, M](record)
	if err != nil {
		require.ErrorIs(t, err, ErrDamaged)
		return nil
	}
	again, err := decode[T, M](encode[T, M](v))
	require.NoError(t, err)
	require.Equal(t, v, again)
	return []T{v, again}
}

// FuzzMessage seals its input, or the checksum would keep it from the decoders.
func FuzzMessage(f *testing.F) {
	for _, record := range [][]byte{
		encode(sampleJobInfo()), encode(sampleRankInfo()), encode(sampleNodeInfo()), encode(sampleNodeStatus()), encode(sampleSchedule()), encode(samplePoll()), encode(sampleBacklog()),
	} {
		body, err := cache.Unseal(messageKey(), record)
		require.NoError(f, err)
		f.Add(body)
	}
	f.Add(sampleBulk())
	f.Fuzz(func(t *testing.T, body []byte) {
		record := cache.Seal(messageKey(), body)
		reread[JobInfo](t, record)
		reread[nodeInfo](t, record)
		reread[nodeSchedule](t, record)
		mergeRanks(reread[rankInfo](t, record))
		mergePolls(reread[poll](t, record))
		for _, perNode := range []bool{false, true} {
			nodes := reread[nodeStatus](t, record)
			var s scheduler
			require.Len(t, s.schedule(nodes, perNode), len(nodes))
			s.reschedule(reread[backlog](t, record))
		}
		for id, products := range unpack(anyID, body) {
			require.Contains(t, string(body), string(cache.Seal(id, products[0])))
		}
	})
}
