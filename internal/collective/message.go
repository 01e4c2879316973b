package collective

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/internal/wire"
)

// version is that of the messages, the products' included.
//
//	message = record( gob value )     sealed under a key that names the version
//	bulk    = { digest (ID) bytes (record of a product, sealed under the ID) }
//
// A damaged message ends the protocol with an error. A damaged product is only
// missing, and whoever needs it makes it again.
const version = 1

func messageKey() cache.Key { return sha256.Sum256(fmt.Append(nil, "kernelc collective ", version)) }

func encode[T message](v T) []byte {
	var buf bytes.Buffer
	if err := gob.NewEncoder(&buf).Encode(&v); err != nil {
		return nil // cannot happen for these types; it would arrive as damage
	}
	return cache.Seal(messageKey(), buf.Bytes())
}

func decode[T message](data []byte) (v T, err error) {
	if data, err = cache.Unseal(messageKey(), data); err == nil {
		err = gob.NewDecoder(bytes.NewReader(data)).Decode(&v)
	}
	if err != nil {
		return v, fmt.Errorf("%w, or comes from another release of kernelc", ErrDamaged)
	}
	return v, nil
}

// message lists what is sent, other than bulk.
type message interface {
	Census | call | roll | needs | duties | poll
}

// merged decodes gathered messages and encodes what merge makes of them. If one
// is damaged, so is the result: all who depend on it then stop together.
func merged[In, Out message](parts [][]byte, merge func([]In) Out) []byte {
	all, err := decodeAll[In](parts)
	if err != nil {
		return nil
	}
	return encode(merge(all))
}

func decodeAll[T message](parts [][]byte) ([]T, error) {
	all := make([]T, len(parts))
	for i, part := range parts {
		var err error
		if all[i], err = decode[T](part); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// A network is a rank's communicators. Their first failure ends all use of them.
type network struct {
	ctx           context.Context
	node, leaders Comm
	err           error
}

// gather returns what merge makes of all ranks' data on rank 0, and nil elsewhere.
func (n *network) gather(c Comm, data []byte, merge func([][]byte) []byte) []byte {
	if n.err != nil {
		return nil
	}
	var parts [][]byte
	if parts, n.err = c.Gather(n.ctx, data, 0); n.err != nil || c.Rank() != 0 {
		return nil
	}
	return merge(parts)
}

func (n *network) bcast(c Comm, data []byte) []byte {
	if n.err == nil {
		data, n.err = c.Bcast(n.ctx, data, 0)
	}
	return data
}

// scatter gives each rank its part of what split returns on rank 0.
func (n *network) scatter(c Comm, split func() [][]byte) (data []byte) {
	if n.err != nil {
		return nil
	}
	var parts [][]byte
	if c.Rank() == 0 {
		parts = make([][]byte, c.Size())
		copy(parts, split())
	}
	data, n.err = c.Scatter(n.ctx, parts, 0)
	return data
}

// receive decodes a message that steers the protocol.
func receive[T message](n *network, data []byte) (v T) {
	if n.err == nil {
		v, n.err = decode[T](data)
	}
	return v
}

// reduce gives every rank of the job the merge of all their values. finish
// trims it on rank 0, before it is sent to all.
func reduce[T message](n *network, v T, merge func([]T) T, finish func(T) T) T {
	data := n.gather(n.node, encode(v), func(parts [][]byte) []byte { return merged(parts, merge) })
	if n.leaders != nil {
		data = n.gather(n.leaders, data, func(parts [][]byte) []byte {
			return merged(parts, func(all []T) T { return finish(merge(all)) })
		})
		data = n.bcast(n.leaders, data)
	}
	return receive[T](n, n.bcast(n.node, data))
}

// A bulk is products by ID. Two of them joined end to end are a third.
type bulk []byte

func (b *bulk) add(id ID, product []byte) {
	if product != nil {
		w := (*wire.Writer)(b)
		w.Digest(id)
		w.Bytes(cache.Seal(id, product))
	}
}

func join(parts [][]byte) []byte { return bytes.Join(parts, nil) }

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

// pair stands for two IDs.
func pair(a, b ID) ID { return sha256.Sum256(append(a[:], b[:]...)) }

var errGaveUp = errors.New("the other ranks did not answer after this one was cancelled")
