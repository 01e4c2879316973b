package mpi

import (
	"context"
	"encoding/binary"
	"slices"
	"time"
	"unsafe"

	"github.com/kernelc/kernelc/internal/base/backoff"
	"github.com/kernelc/kernelc/internal/base/stall"
)

// A note is a message between watchers. Its fields are sent little-endian and
// unpadded, and only between the ranks of one running job.
//
// Every question gets one answer, and a rank asks another no second question of
// a kind before that. So nothing piles up at a rank that is stopped, and each
// rank knows when none of its notes is under way.
type note struct {
	Kind     noteKind
	IsAnswer bool
	Call     call
	Presence presence // the answer to whereAreYou
	Granted  bool     // the answer to mayISpeak
	Rank     int32    // of giveUp
	Time     int64    // the claim of mayISpeak, or the silence of giveUp
}

type noteKind uint8

const (
	whereAreYou noteKind = iota + 1
	mayISpeak
	giveUp // has no answer
)

type question struct {
	rank int
	kind noteKind
}

// do runs f, which calls MPI. Intel MPI's MPI_Isend blocks until its peer accepts a
// connection, which a stopped rank never does. So wherever the library allows it, the
// watcher does without the process lock, which a collective may be holding in such a call.
func (w *watcher) do(f func() error) error {
	if w.job.parallel {
		return currentDevice().run(f)
	}
	return w.job.do(f)
}

// An outgoing is a note that MPI may still be reading.
type outgoing struct {
	Request               // for its handle, error and flag; the process does not know of it
	data    []byte        // is on the heap, where nothing moves
	begun   chan struct{} // closed once MPI has it, or has refused it
}

// maxSending bounds the threads that may be blocked in MPI_Isend.
const maxSending = 256

func (w *watcher) send(rank int, n note) {
	l := w.job.lib
	t := &outgoing{Request: Request{job: w.job}, begun: make(chan struct{})}
	t.data, _ = binary.Append(nil, binary.LittleEndian, n) // it has a fixed size
	w.sends = append(w.sends, t)
	begin := func() {
		defer close(t.begun)
		w.sending <- struct{}{}
		defer func() { <-w.sending }()
		t.err = w.do(func() error {
			return l.call(l.isend, uintptr(unsafe.Pointer(&t.data[0])), uintptr(len(t.data)), l.byteType, uintptr(rank), 0, w.comm.handle, t.out())
		})
	}
	if w.job.parallel {
		go begin()
	} else {
		begin()
	}
}

// sent reports whether MPI is done with a note.
func (w *watcher) sent(t *outgoing) bool {
	select {
	case <-t.begun:
		return t.err != nil || w.do(func() error { return t.ask(w.job.lib.test, t.out()) }) != nil || t.flag != 0
	default:
		return false
	}
}

func (w *watcher) ask(rank int, n note) {
	if q := (question{rank, n.Kind}); !w.unanswered[q] {
		w.unanswered[q] = true
		w.send(rank, n)
	}
}

// announce tells the other ranks of c to give up.
func (w *watcher) announce(c *Comm, verdict *stall.RankError) {
	for rank := range c.size {
		if rank != c.rank {
			w.send(c.jobRank(rank), note{Kind: giveUp, Rank: int32(verdict.Rank), Time: int64(verdict.Silent)})
		}
	}
}

// receive handles the notes that have arrived. A failure of MPI is left for the
// collectives to report.
func (w *watcher) receive() {
	for {
		n, from, ok := w.next()
		if !ok {
			break
		}
		w.handle(n, from)
	}
	w.sends = slices.DeleteFunc(w.sends, w.sent)
}

// next returns a note that has arrived, if there is one.
func (w *watcher) next() (n note, from int, ok bool) {
	const polls = 16 // a library needs several to accept a connection and read from it
	l := w.job.lib
	r := &Request{job: w.job, wants: pattern{w.comm, AnySource, 0}, anyLength: true}
	defer r.pins.Unpin()
	err := w.do(func() (err error) {
		for i := 0; i < polls && !ok && err == nil; i++ {
			ok, err = r.probe()
		}
		if !ok || err != nil {
			return err
		}
		err = r.accept()
		for r.flag = 0; r.flag == 0 && err == nil; { // so short a message has arrived whole
			err = r.ask(l.test, r.out())
		}
		return err
	})
	if ok && err == nil {
		_, err = binary.Decode(r.data, binary.LittleEndian, &n)
	}
	return n, r.status.Source, ok && err == nil
}

func (w *watcher) handle(n note, from int) {
	switch {
	case n.IsAnswer:
		delete(w.unanswered, question{from, n.Kind})
		for _, wait := range w.current() {
			if wait.call == n.Call {
				wait.hear(n, from, w.now)
			}
		}
	case n.Kind == whereAreYou:
		w.send(from, note{Kind: n.Kind, IsAnswer: true, Call: n.Call, Presence: w.presenceAt(n.Call)})
	case n.Kind == mayISpeak:
		w.send(from, note{Kind: n.Kind, IsAnswer: true, Call: n.Call, Granted: w.arbitrate(claim{n.Time, from})})
	case n.Kind == giveUp && w.reached == nil:
		w.reached = &stall.RankError{Rank: int(n.Rank), Host: w.job.members[n.Rank].host, Silent: time.Duration(n.Time), Relayed: true}
	}
}

func (wait *wait) hear(answer note, from int, now time.Duration) {
	if answer.Kind == mayISpeak {
		if !answer.Granted {
			wait.outranked = now + claimLife
		}
		return
	}
	if i := slices.IndexFunc(wait.peers, func(p peer) bool { return p.rank == from }); i >= 0 {
		wait.peers[i].state = answer.Presence
		if answer.Presence != absent {
			wait.peers[i].alive = now
		}
	}
}

// halt stops asking and answering, and reports whether the watcher had been started.
func (w *watcher) halt() (started bool) {
	w.mu.Lock()
	stop := w.stop
	w.stop = func() {}
	w.mu.Unlock()
	if stop != nil {
		stop()
	}
	return stop != nil
}

// drain is a barrier after which no note is under way: a rank enters it once its
// own questions are answered, and answers the others' until it ends.
func (w *watcher) drain(ctx context.Context) error {
	w.halt()
	var barrier *Request
	for poller := (backoff.Poller{}); ctx.Err() == nil; poller.Pause() {
		w.receive()
		switch {
		case w.reached != nil:
			return w.reached
		case barrier == nil && len(w.unanswered) == 0:
			barrier = w.comm.beginBarrier()
		case barrier != nil && len(w.sends) == 0 && barrier.Test():
			_, err := barrier.Wait(ctx)
			return err
		}
	}
	return whyEnded(ctx)
}

// leave ends the watcher of a job whose ranks do not meet at its end. MPICH would
// hand a note that is still under way to the host program's next communicator,
// so one that may hold some is left for the end of MPI.
func (w *watcher) leave(ctx context.Context) error {
	if !w.halt() {
		return w.comm.Close()
	}
	for poller := (backoff.Poller{}); ctx.Err() == nil; poller.Pause() {
		w.receive()
		if len(w.sends) == 0 {
			break
		}
	}
	return nil
}
