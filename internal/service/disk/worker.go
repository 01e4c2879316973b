package disk

import (
	"io"
	"log/slog"
	"net/rpc"
	"os"
	"os/signal"
	"syscall"

	"github.com/dgraph-io/badger/v4"

	"github.com/kernelc/kernelc/cache"
)

// workerName is the name under which a program is started again to be a worker.
// A worker answers net/rpc on its standard input and output, and logs JSON to its
// standard error. Both sides are the same binary, so none of this has a version.
const workerName = "kernelcd-database"

// RunIfWorker never returns in a process that was started for [Config.Worker].
func RunIfWorker() {
	if os.Args[0] != workerName {
		return
	}
	// A service manager signals every process of a service, and the server may still have uploads to finish.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	server := rpc.NewServer()
	log := slog.New(slog.NewJSONHandler(exitWhenFull{os.Stderr}, &slog.HandlerOptions{Level: slog.LevelDebug}))
	if err := server.RegisterName("worker", &worker{log: log}); err != nil {
		panic(err)
	}
	server.ServeConn(pipes{os.Stdin, os.Stdout})
	os.Exit(0) //nolint:forbidigo // This is the main function of a worker.
}

// pipes makes one connection of two pipes.
type pipes struct {
	io.Reader
	io.WriteCloser
}

// exitWhenFull is a log that ends the process once Badger complains of a full disk.
// Badger would try again, and append to its manifest after a record that is cut short.
// It recovers from that only while that record is the last.
type exitWhenFull struct{ io.Writer }

func (w exitWhenFull) Write(line []byte) (int, error) {
	n, err := w.Writer.Write(line)
	if saysFull(string(line)) {
		os.Exit(1) //nolint:forbidigo // Only a worker has this log.
	}
	return n, err
}

// A worker is the database as net/rpc wants it.
type worker struct {
	log *slog.Logger
	db  *local
	// newest is the highest file in which a record has been reported.
	newest uint32
	// unpin lets Badger delete the file that Rewrite has emptied.
	unpin func()
}

// The arguments and results of a worker's methods, which net/rpc needs to be unnamed or exported.
type (
	none     = struct{}
	openArgs = struct {
		Dir      string
		FileSize int64
	}
	setArgs = struct {
		Key    cache.Key
		Sealed []byte
	}
	placed = struct {
		Records []placement
		Found   bool // as in database.rewrite
	}
)

// Open reports every record.
func (w *worker) Open(args openArgs, result *placed) (err error) {
	if w.db, err = openLocal(args.Dir, args.FileSize, w.log); err != nil {
		return err
	}
	return w.report(result)
}

func (w *worker) Set(args setArgs, result *placed) error {
	if err := w.db.set(args.Key, args.Sealed); err != nil {
		return err
	}
	return w.db.View(func(txn *badger.Txn) error {
		item, err := txn.Get(args.Key[:])
		if err != nil {
			return err
		}
		p, err := placementOf(item)
		result.Records, w.newest = []placement{p}, max(w.newest, p.At.File)
		return err
	})
}

// Rewrite reports the records that it has moved. Their old file stays until Unpin,
// so that the server can go on reading them whenever this process dies.
func (w *worker) Rewrite(_ none, result *placed) (err error) {
	w.unpin = w.db.pin()
	if result.Found, err = w.db.rewrite(); !result.Found {
		return err
	}
	return w.report(result)
}

func (w *worker) Unpin(none, *placed) error {
	if w.unpin != nil {
		w.unpin()
		w.unpin = nil
	}
	return nil
}

func (w *worker) Remove(keys []cache.Key, _ *placed) error { return w.db.remove(keys) }
func (w *worker) Compact(none, *placed) error              { return w.db.compact() }
func (w *worker) Close(none, *placed) error                { return w.db.close() }

// report lists the records from the newest known file on, which the first time is all of them.
func (w *worker) report(result *placed) error {
	from := w.newest
	return w.db.items(func(item *badger.Item) error {
		p, err := placementOf(item)
		if p.At.File >= from {
			result.Records, w.newest = append(result.Records, p), max(w.newest, p.At.File)
		}
		return err
	})
}
