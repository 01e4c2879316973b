package workers

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/core/toolchain"
	"github.com/kernelc/kernelc/internal/nvidia/pch"
	"github.com/kernelc/kernelc/internal/source/inputs"
)

// variable marks a process as a worker. Its parent is then on descriptor 3.
const variable = "KERNELC_WORKER"

// offered says that this program may be started again as a worker.
var offered atomic.Bool

// A Factory makes a tool from its blueprint. It fails if its tool could give other output than the original.
type Factory func(toolchain.Blueprint, *slog.Logger) (toolchain.Tool, error)

// Offer lets pools start this program as a worker. In a process that they have
// started it does the work, and never returns.
func Offer(factory Factory) {
	if os.Getenv(variable) == "" {
		offered.Store(true)
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte("kernelc-worker"), 0) // for ps and top
	s := &server{parent: os.NewFile(3, "parent")}
	status := 0
	if err := s.serve(factory); err != nil {
		fmt.Fprintf(os.Stderr, "%s is set, but is only for kernelc's own use: %v\n", variable, err)
		status = 1
	}
	os.Exit(status) //nolint:forbidigo // the process is a worker, and must not go on into its program's main
}

// A server is the worker's end of a conversation.
type server struct {
	parent  *os.File
	sending sync.Mutex
}

func (s *server) serve(factory Factory) error {
	var g greeting
	if err := wire.Receive(s.parent, g.code); err != nil {
		return err
	}
	log := slog.New(&forwarder{server: s, verbose: g.verbose})
	tool, err := factory(g.blueprint, log)
	if own := release(); g.protocol != protocol || own != g.release && own != "" && g.release != "" {
		err = fmt.Errorf("it is of another version, %s", own)
	}
	s.reply(finalReply(nil, err))
	if err != nil {
		return nil //nolint:nilerr // the parent has been told
	}

	sharing := pch.Sharing{InWorker: true, Status: inputs.FileStampsOf, InUse: func(key wire.Digest) { s.reply(&reply{header: &key}) }}
	if g.node.Path != "" {
		g.node.Logger = log
		sharing.Store = newStore(cache.NewDir(g.node), g.toolchain)
	}
	// This goroutine only ever waits for the parent. So the worker ends as soon as the
	// parent does, however that happens and whatever the compiler is doing.
	for {
		var o order
		if wire.Receive(s.parent, o.code) != nil {
			return nil //nolint:nilerr // that is how a worker is dismissed
		}
		s.reply(new(reply))
		sharing.Off = o.plain
		ctx := pch.With(context.Background(), sharing)
		recorder := new(timeline.Recorder)
		if o.timed {
			ctx = timeline.With(ctx, recorder, "")
		}
		go func() {
			r := finalReply(toolchain.InProcess{}.Run(ctx, &toolchain.Toolchain{Tool: tool}, o.Task))
			r.steps = recorder.Spans()
			s.reply(r)
		}()
	}
}

func (s *server) reply(r *reply) {
	s.sending.Lock()
	defer s.sending.Unlock()
	if r.final {
		_, _ = os.Stderr.Write([]byte{endOfTask})
	}
	_ = wire.Send(s.parent, r.code) // if the parent has gone, serve notices
}

// release returns the version of kernelc that this program was built with, or ""
// if that is no release.
func release() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	for _, module := range append(info.Deps, &info.Main) {
		tagged := strings.HasPrefix(module.Version, "v") && !strings.ContainsAny(module.Version, "-+")
		if module.Path == "github.com/kernelc/kernelc" && module.Replace == nil && tagged {
			return module.Version
		}
	}
	return ""
}

// A forwarder is the log handler that sends records to the parent.
type forwarder struct {
	server  *server
	verbose bool
	attrs   []slog.Attr
}

func (f *forwarder) Enabled(_ context.Context, level slog.Level) bool {
	return f.verbose || level > slog.LevelDebug
}

func (f *forwarder) Handle(_ context.Context, r slog.Record) error {
	out := &record{level: int64(r.Level), message: r.Message}
	r.AddAttrs(f.attrs...)
	for attr := range r.Attrs {
		out.attributes = append(out.attributes, attr.Key, attr.Value.String())
	}
	f.server.reply(&reply{log: out})
	return nil
}

func (f *forwarder) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &forwarder{f.server, f.verbose, slices.Concat(f.attrs, attrs)}
}

func (f *forwarder) WithGroup(string) slog.Handler { return f }
