package nvrtc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/kernelc/kernelc/internal/base/timeline"
	"github.com/kernelc/kernelc/internal/base/wire"
	"github.com/kernelc/kernelc/internal/nvidia/pch"
)

// loadOrMake returns the header of s. In a worker, one process makes it for the
// whole node while the others wait. The results are those of makeHeader.
func (l *Library) loadOrMake(ctx context.Context, s *split) (*header, []define) {
	store, key := pch.From(ctx).Store, s.key()
	if store == nil || !l.api.heap.isAtUsualAddress() || l.selfTest(ctx, store) == pch.Useless {
		return l.makeHeader(ctx, s)
	}
	end := timeline.Step(ctx, "wait for precompiled headers")
	unlock, err := store.Lock(ctx, key)
	end()
	if err != nil {
		return nil, nil
	}
	storing := about(key, "storing")
	switch file, err := store.Open(ctx, key); {
	case err == nil:
		unlock()
		return l.load(ctx, store, file, s)
	case l.headers.verdict(ctx, key) == pch.Useless:
		unlock()
		return nil, nil
	case l.headers.verdict(ctx, storing) == pch.Useless: // nobody gains by waiting for this one
		unlock()
		return l.makeHeader(ctx, s)
	}
	defer unlock()
	h, used := l.makeHeader(ctx, s)
	if h != nil && l.api.heap.isAtUsualAddress() {
		if err := h.publish(ctx, store); err != nil {
			l.logger.Info("cannot share precompiled headers", "error", err)
			l.headers.setVerdict(ctx, storing, pch.Useless)
		}
	}
	return h, used
}

// load takes over a file that another process has published for s.
func (l *Library) load(ctx context.Context, store pch.Store, file *os.File, s *split) (*header, []define) {
	defer timeline.Step(ctx, "load precompiled headers")()
	if l.selfTest(ctx, store) != pch.Worthwhile {
		file.Close()
		return l.makeHeader(ctx, s)
	}
	h, err := openHeader(ctx, file, s.key())
	if err != nil {
		l.logger.Info("removing a precompiled header", "path", file.Name(), "because", err)
		discard(file)
		l.headers.setVerdict(ctx, s.key(), pch.Unseen)
		return nil, nil
	}
	return h, nil
}

func (h *header) publish(ctx context.Context, store pch.Store) error {
	sealed, err := pch.AddSeal(h.file, h.key, wire.Encode(len(h.identifiers), h.codeFacts))
	if err != nil {
		return err
	}
	return store.Put(ctx, h.key, sealed)
}

// isPrivate reports whether this process made h.
func (h *header) isPrivate() bool { return h.file.Name() == pchPath }

// openHeader returns the header in a published file, if that is whole and the disk still looks the same.
func openHeader(ctx context.Context, file *os.File, key wire.Digest) (*header, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	h := &header{key: key, file: file, size: info.Size()}
	seal, err := pch.ReadSeal(file, h.size, key)
	if err == nil {
		err = wire.Decode(seal.Facts, h.codeFacts)
	}
	if err == nil {
		err = h.checkOnce(ctx, seal)
	}
	if err != nil {
		return nil, err
	}
	return h, nil
}

// checkOnce lets one check serve the workers that a parent starts together, while no
// file's status changes. Sixteen checks would cost a batch a twentieth of its time.
func (h *header) checkOnce(ctx context.Context, seal *pch.Seal) error {
	sharing, key := pch.From(ctx), about(h.key, "checked")
	if sharing.Status == nil {
		return h.check(seal)
	}
	var own unix.Stat_t
	status, stable := sharing.Status(h.trace.tried())
	if !stable || unix.Fstat(int(h.file.Fd()), &own) != nil {
		return h.check(seal)
	}
	if unlock, err := sharing.Store.Lock(ctx, about(key, strconv.Itoa(os.Getppid()))); err == nil {
		defer unlock()
	}
	const together = 10 // seconds
	note := about(status, fmt.Sprint(own.Ino, own.Ctim, os.Getppid(), time.Now().Unix()/together))
	if bytes.Equal(sharing.Store.Note(ctx, key), note[:]) {
		return nil
	}
	err := h.check(seal)
	if err == nil && h.stillHas(ctx, status) {
		sharing.Store.SetNote(ctx, key, note[:])
	}
	return err
}

func (h *header) check(seal *pch.Seal) error {
	var checks errgroup.Group
	checks.Go(func() error { return seal.Check(h.file) })
	checks.Go(func() error {
		if !h.trace.holds() {
			return errors.New("a file that it was made from has changed")
		}
		return nil
	})
	return checks.Wait()
}

// discard closes and removes a published file, unless a new one has taken its place.
func discard(file *os.File) {
	opened, _ := file.Stat()
	if now, _ := os.Stat(file.Name()); os.SameFile(opened, now) {
		_ = os.Remove(file.Name()) // if it stays, it is refused again
	}
	file.Close()
}
