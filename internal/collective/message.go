package collective

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/base/wire"
)

// version is that of the messages, the products' included.
//
//	message = a record, sealed under a key that names the version (see codec.go)
//	bulk    = { digest (ID) bytes (record of a product, sealed under the ID) }
//
// A damaged message ends the protocol with an error. A damaged product is only
// missing, and whoever needs it makes it again.
const version = 2

func messageKey() cache.Key { return sha256.Sum256(fmt.Append(nil, "kernelc collective ", version)) }

func encode[T any, M message[T]](v T) []byte {
	return cache.Seal(messageKey(), wire.Encode(0, M(&v).code))
}

func decode[T any, M message[T]](data []byte) (v T, err error) {
	if data, err = cache.Unseal(messageKey(), data); err == nil {
		err = wire.Decode(data, M(&v).code)
	}
	if err != nil {
		return *new(T), fmt.Errorf("%w, or comes from another release of kernelc", ErrDamaged)
	}
	return v, nil
}

// merged decodes gathered messages and encodes what merge makes of them. If one
// is damaged, so is the result: all who depend on it then stop together.
func merged[In, Out any, I message[In], O message[Out]](parts [][]byte, merge func([]In) Out) []byte {
	all := decodeAll[In, I](parts)
	if len(all) == 0 {
		return nil
	}
	return encode[Out, O](merge(all))
}

// decodeAll returns nothing if one of the parts is damaged.
func decodeAll[T any, M message[T]](parts [][]byte) []T {
	all := make([]T, len(parts))
	for i, part := range parts {
		var err error
		if all[i], err = decode[T, M](part); err != nil {
			return nil
		}
	}
	return all
}

// A network is a rank's communicators. Their first failure ends all use of them.
type network struct {
	ctx         context.Context
	node, roots Comm
	err         error
}

// gather returns all ranks' data on rank 0, and nil elsewhere.
func (n *network) gather(c Comm, data []byte) (parts [][]byte) {
	if n.err == nil {
		parts, n.err = c.Gather(n.ctx, data, 0)
	}
	if n.err != nil || c.Rank() != 0 {
		return nil
	}
	return parts
}

func (n *network) bcast(c Comm, data []byte) []byte {
	if n.err == nil {
		data, n.err = c.Bcast(n.ctx, data, 0)
	}
	return data
}

// scatter gives each rank its own of the parts that rank 0 has, or nothing if those are too few.
func (n *network) scatter(c Comm, parts [][]byte) (data []byte) {
	if c.Rank() == 0 {
		parts = append(parts, make([][]byte, c.Size()-len(parts))...)
	}
	if n.err == nil {
		data, n.err = c.Scatter(n.ctx, parts, 0)
	}
	return data
}

// receive decodes a message that steers the protocol.
func receive[T any, M message[T]](n *network, data []byte) (v T) {
	if n.err == nil {
		v, n.err = decode[T, M](data)
	}
	return v
}

// reduce gives every rank of the job the merge of all their values. finish
// trims it on rank 0, before it is sent to all.
func reduce[T any, M message[T]](n *network, v T, merge func([]T) T, finish func(T) T) T {
	data := merged[T, T, M, M](n.gather(n.node, encode[T, M](v)), merge)
	if n.roots != nil {
		data = merged[T, T, M, M](n.gather(n.roots, data), func(all []T) T { return finish(merge(all)) })
		data = n.bcast(n.roots, data)
	}
	return receive[T, M](n, n.bcast(n.node, data))
}

// A taggedProduct is a product, or nil, with the ID under which it travels.
type taggedProduct struct {
	id      ID
	product []byte
}

// pack returns a bulk: a message of products. Two of them joined end to end are a
// third. It allocates the bulk once, since products may fill much of the memory.
func pack(tagged []taggedProduct) []byte {
	const framing = 128 // at most
	size := 0
	for _, p := range tagged {
		if p.product != nil {
			size += framing + len(p.product)
		}
	}
	w := make(wire.Writer, 0, size)
	for _, p := range tagged {
		if p.product != nil {
			w.Digest(p.id)
			w.Bytes(cache.Seal(p.id, p.product))
		}
	}
	return w
}

// join makes no copy in the usual case, of a node with one leader.
func join(bulks [][]byte) []byte {
	if bulks = slices.DeleteFunc(slices.Clone(bulks), func(b []byte) bool { return len(b) == 0 }); len(bulks) == 1 {
		return bulks[0]
	}
	return bytes.Join(bulks, nil)
}

// unpack returns the products of bulks that are whole, and that want accepts.
func unpack(want func(ID) bool, bulks ...[]byte) map[ID][][]byte {
	products := map[ID][][]byte{}
	for _, b := range bulks {
		for r := wire.NewReader(b); r.More(); {
			if id, record := r.Digest(), r.Bytes(); want(id) {
				if product, err := cache.Unseal(id, record); err == nil {
					products[id] = append(products[id], product)
				}
			}
		}
	}
	return products
}

func first(products [][]byte) []byte {
	if len(products) == 0 {
		return nil
	}
	return products[0]
}

// pair is a digest of two IDs.
func pair(a, b ID) ID { return sha256.Sum256(append(a[:], b[:]...)) }

var errGaveUp = errors.New("the other ranks did not answer after this one was cancelled")
