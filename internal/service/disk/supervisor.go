package disk

import (
	"errors"
	"log/slog"
	"syscall"
	"time"

	"github.com/kernelc/kernelc/cache"
)

// restartPause is the least time between a start that failed and the next.
const restartPause = time.Second

// A supervisor is the database in a worker process. After the worker has died,
// the next change starts another. Reads need none.
type supervisor struct {
	*valueReader
	fileSize int64
	log      *slog.Logger
	atOpen   []placement // until each has been called

	worker   *process // the last that started
	failure  error    // of the last start that failed
	failedAt time.Time
}

func supervise(dir string, fileSize int64, log *slog.Logger) (_ *supervisor, err error) {
	s := &supervisor{valueReader: newValueReader(dir), fileSize: fileSize, log: log}
	s.atOpen, err = s.start()
	return s, err
}

// start starts a worker, and learns from it what the last one may not have lived to report.
func (s *supervisor) start() ([]placement, error) {
	if err := requireTreeSpace(s.dir, 0); err != nil {
		return nil, err
	}
	p, err := startProcess(s.dir, s.log)
	if err != nil {
		return nil, err
	}
	all, err := call(p, "Open", openArgs{s.dir, s.fileSize})
	if err != nil {
		return nil, err
	}
	s.worker = p
	s.learn(all.Records...)
	s.closeFiles()
	return all.Records, nil
}

// running returns a worker that is alive, as far as is known.
func (s *supervisor) running() (*process, error) {
	last := s.worker
	if last.alive() {
		return last, nil
	}
	if time.Since(s.failedAt) < restartPause {
		return nil, s.failure
	}
	if _, err := s.start(); err != nil {
		s.failure, s.failedAt = err, time.Now()
		return nil, err
	}
	s.log.Warn("started the database's process again", "after", last.cause)
	return s.worker, nil
}

// change makes a call that may be repeated, and repeats it once if the worker dies
// for no known reason: it may have been dead before.
func change[Args any](s *supervisor, method string, args Args) (placed, error) {
	for first := true; ; first = false {
		p, err := s.running()
		if err != nil {
			return placed{}, err
		}
		result, err := call(p, method, args)
		if err == nil || !first || errors.Is(err, syscall.ENOSPC) {
			s.learn(result.Records...)
			return result, err
		}
	}
}

func (s *supervisor) each(visit func(key cache.Key, size int64, version uint64)) error {
	for _, p := range s.atOpen {
		visit(p.Key, p.size(), p.Version)
	}
	s.atOpen = nil
	return nil
}

func (s *supervisor) set(key cache.Key, sealed []byte) error {
	_, err := change(s, "Set", setArgs{key, sealed})
	return err
}

func (s *supervisor) remove(keys []cache.Key) error {
	_, err := change(s, "Remove", keys)
	if err == nil {
		s.forget(keys)
	}
	return err
}

func (s *supervisor) compact() error {
	_, err := change(s, "Compact", none{})
	return err
}

func (s *supervisor) rewrite() (found bool, err error) {
	moved, err := change(s, "Rewrite", none{})
	if err != nil {
		return false, err
	}
	s.closeFiles()
	_, err = change(s, "Unpin", none{})
	return moved.Found, err
}

// close fails only if the worker dies on the way, which loses nothing.
func (s *supervisor) close() error {
	s.closeFiles()
	defer s.worker.kill()
	if !s.worker.alive() {
		return nil
	}
	_, err := call(s.worker, "Close", none{})
	return err
}
