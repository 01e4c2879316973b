package gpuarray

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/kernelc/kernelc/launch"
)

// array is what an Array is, whatever its elements.
type array interface {
	launch.Buffer
	untyped() (*Engine, reflect.Type)
}

// plan is kc::Plan of cuda/tile.cuh.
type plan struct{ n, head, tiles int64 }

// A binding is a program with checked arguments.
type binding struct {
	*program
	engine  *Engine
	stream  *launch.Stream   // that of the leading array
	others  []*launch.Stream // those of other arrays
	args    []any            // as the entry points take them
	plan    plan
	aligned bool
}

func (p *program) bind(args []any) (*binding, error) {
	if len(args) != len(p.params) {
		return nil, &launch.ArgumentError{Kernel: p.name, Param: min(len(args), len(p.params)) + 1,
			Err: fmt.Errorf("the kernel takes %d arguments and got %d", len(p.params), len(args))}
	}
	memories := make([]*launch.Memory, len(args))
	for i, q := range p.params {
		var err error
		if memories[i], err = q.accept(args[i]); err != nil {
			return nil, p.refuse(i, err)
		}
	}
	lead := memories[p.lead]
	b := &binding{program: p, stream: lead.Stream(), args: make([]any, 0, 2*len(args)), aligned: true}
	b.engine, _ = args[p.lead].(array).untyped()
	b.plan.n = int64(lead.Size() / p.params[p.lead].size())
	for i, m := range memories {
		b.args = p.params[i].appendArgument(b.args, args[i], m)
		if m == nil {
			continue
		}
		if err := b.fits(i, memories); err != nil {
			return nil, p.refuse(i, err)
		}
		if s := m.Stream(); s != b.stream && !slices.Contains(b.others, s) {
			b.others = append(b.others, s)
		}
	}
	b.layTiles(memories)
	return b, nil
}

func (p *program) refuse(i int, err error) error {
	return &launch.ArgumentError{Kernel: p.name, Param: i + 1, Err: fmt.Errorf("%s %w", p.params[i].name, err)}
}

// accept checks an argument's type, and returns its memory if it is an array.
func (p param) accept(arg any) (*launch.Memory, error) {
	a, ok := arg.(array)
	if !p.array && !ok {
		if reflect.TypeOf(arg) != p.goType {
			return nil, fmt.Errorf("takes %v and got %T", p.goType, arg)
		}
		return nil, nil
	}
	if !ok || a.Memory() == nil {
		return nil, fmt.Errorf("takes an array of %v and got %T, which is nil or no array", p.goType, arg)
	}
	if _, element := a.untyped(); element != p.goType {
		return nil, fmt.Errorf("takes an array of %v and got one of %v", p.goType, element)
	}
	if err := a.Memory().Err(); err != nil {
		return nil, fmt.Errorf("has no %w", err)
	}
	if n := a.Memory().Size() / p.size(); !p.array && n != 1 {
		return nil, fmt.Errorf("takes %v, or an array of one, and got an array of %d", p.goType, n)
	}
	return a.Memory(), nil
}

// appendArgument adds what the entry points take for a parameter: for a number
// its value, and then the memory to read it from instead, or nil.
func (p param) appendArgument(list []any, arg any, m *launch.Memory) []any {
	switch {
	case p.array:
		return append(list, m)
	case m == nil:
		return append(list, arg, nil)
	}
	return append(list, reflect.Zero(p.goType).Interface(), m)
}

// fits checks one array against the others.
func (b *binding) fits(i int, memories []*launch.Memory) error {
	p, m, lead := b.params[i], memories[i], b.params[b.lead]
	if m.Device() != b.stream.Device() {
		return fmt.Errorf("is on %v, and the stream of %s on %v", m.Device(), lead.name, b.stream.Device())
	}
	if n := int64(m.Size() / p.size()); p.streamed && n != b.plan.n {
		return fmt.Errorf("has %d elements, and %s has %d", n, lead.name, b.plan.n)
	}
	if !p.streamed || !p.written() {
		return nil
	}
	// Elements are read some time before they are written back.
	for j, other := range memories {
		if other == nil || j == i || !m.Overlaps(other) {
			continue
		}
		if q := b.params[j]; !q.streamed || q.written() || m.Address() != other.Address() || m.Size() != other.Size() {
			return fmt.Errorf("overlaps %s; it may only be the very same array as a const one that is used as %[1]s[i]", q.name)
		}
	}
	return nil
}

// layTiles begins the tiles where the leading array is aligned, if possible to a
// whole cache line, so that no two warps write the same one.
func (b *binding) layTiles(memories []*launch.Memory) {
	const line = 128
	leadSize := b.params[b.lead].size()
	head, margin := int(-memories[b.lead].Address()%line)/leadSize, 0
	for i, p := range b.params {
		if p.streamed && (int(memories[i].Address())+head*p.size())%(p.size()*b.shape.width) != 0 {
			b.aligned = false
		}
	}
	if !b.aligned {
		// A shifted load reads up to a pack before and after what it needs.
		head, margin = head+line/leadSize, b.shape.width
	}
	b.plan.head = min(int64(head), b.plan.n)
	b.plan.tiles = max(0, b.plan.n-b.plan.head-int64(margin)) / int64(b.shape.tile())
}

// edgeBlocks returns how many blocks have a thread for each element outside the tiles.
func (b *binding) edgeBlocks() int {
	return ceilDiv(int(b.plan.n)-int(b.plan.tiles)*b.shape.tile(), b.shape.threads)
}

// launch queues the main kernel, whose outputs come between the plan and the arguments.
func (b *binding) launch(k *kernels, blocks int, outputs ...any) error {
	suffix := shiftedSuffix
	if b.aligned {
		suffix = ""
	}
	return k.entries[suffix].Launch(grid(b.stream, blocks, b.shape.threads), slices.Concat([]any{b.plan}, outputs, b.args)...)
}

// ordered makes what work queues in s count as queued in the other streams too.
func ordered(s *launch.Stream, others []*launch.Stream, work func() error) error {
	if slices.ContainsFunc(others, func(other *launch.Stream) bool { return other.Capturing() != s.Capturing() }) {
		return fmt.Errorf("work on an array of another stream %w; pass a view from On", launch.ErrCapture)
	}
	for _, other := range others {
		if err := follow(s, other); err != nil {
			return err
		}
	}
	err := work()
	for _, other := range others {
		err = errors.Join(err, follow(other, s))
	}
	return err
}

// follow makes later work in s wait for all that is queued in ahead.
func follow(s, ahead *launch.Stream) error {
	if s == ahead {
		return nil
	}
	event, err := ahead.Device().NewEvent()
	if err != nil {
		return err
	}
	err = ahead.Record(event)
	if err == nil {
		err = s.Wait(event)
	}
	return errors.Join(err, event.Close())
}
