package remote

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"strings"
)

type access int

const (
	denied access = iota
	readOnly
	readWrite
)

// A keyring holds digests of tokens. Comparing digests hides even a token's
// length, and leaves nothing in the handler that could be logged by mistake.
type keyring []grant

type grant struct {
	digest [sha256.Size]byte
	access access
}

func newKeyring(writers, readers []string) (keyring, error) {
	var ring keyring
	// Readers come last, so that a token in both lists only reads.
	for i, tokens := range [][]string{writers, readers} {
		for _, token := range tokens {
			if !validToken(token) {
				return nil, errors.New("a token must be one word of printable ASCII")
			}
			ring = append(ring, grant{sha256.Sum256([]byte(token)), []access{readWrite, readOnly}[i]})
		}
	}
	if len(ring) == 0 {
		return nil, errors.New("a cache server needs at least one token")
	}
	return ring, nil
}

// check returns what an Authorization header allows. Its time does not depend
// on which token matches, or on how much of one does.
func (k keyring) check(authorization string) access {
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return denied
	}
	digest := sha256.Sum256([]byte(token))
	result := int(denied)
	for i := range k {
		match := subtle.ConstantTimeCompare(digest[:], k[i].digest[:])
		result = subtle.ConstantTimeSelect(match, int(k[i].access), result)
	}
	return access(result)
}
