package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/remote"
	"github.com/kernelc/kernelc/internal/testkit/stores"
)

// A record is a request, and the checksum of the right reply.
type record struct {
	request []byte
	crc     uint32
}

// fill stores the same n records in each server, through kernelc's own client.
func fill(ctx context.Context, n int, urls ...string) ([]record, error) {
	var servers []*remote.Client
	for _, url := range urls {
		client, err := remote.New(remote.Config{URL: url, Token: stores.ReadWriteToken})
		if err != nil {
			return nil, err
		}
		defer client.Close()
		servers = append(servers, client)
	}
	records := make([]record, n)
	random := rand.NewChaCha8([32]byte{})
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		var key cache.Key
		data := make([]byte, 2<<10+random.Uint64()%(8<<10))
		_, _ = random.Read(key[:])
		_, _ = random.Read(data)
		records[i] = record{
			request: fmt.Appendf(nil, "GET /v1/%.2s/%[1]s HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer %s\r\n\r\n", key, stores.ReadWriteToken),
			crc:     crc32.ChecksumIEEE(cache.Seal(key, data)),
		}
		for _, server := range servers {
			group.Go(func() error { return server.Put(ctx, key, data) })
		}
	}
	return records, group.Wait()
}

// hammer fetches random records on many connections, and returns the right
// replies per second. A connection ends at its first error.
func hammer(ctx context.Context, url string, records []record, clients int, d time.Duration) (rate float64, failures []error) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	var (
		replies atomic.Int64
		running sync.WaitGroup
		mu      sync.Mutex // guards failures
	)
	for range clients {
		running.Go(func() {
			if err := fetchUntilDone(ctx, strings.TrimPrefix(url, "http://"), records, &replies); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures = append(failures, fmt.Errorf("%s: %w", url, err))
			}
		})
	}
	running.Wait()
	return float64(replies.Load()) / time.Since(start).Seconds(), failures
}

// fetchUntilDone speaks HTTP by hand. A net/http client costs more than either
// server, and on shared cores would pull their ratio towards one.
func fetchUntilDone(ctx context.Context, addr string, records []record, replies *atomic.Int64) error {
	conn, err := net.DialTimeout("tcp", addr, 10*time.Second)
	if err != nil {
		return err
	}
	defer conn.Close()
	end, _ := ctx.Deadline()
	if err := conn.SetDeadline(end.Add(10 * time.Second)); err != nil {
		return err
	}
	in := bufio.NewReaderSize(conn, 16<<10)
	body := make([]byte, 16<<10)
	for ctx.Err() == nil {
		want := records[rand.N(len(records))]
		if _, err := conn.Write(want.request); err != nil {
			return err
		}
		size, err := readHeader(in)
		if err != nil {
			return err
		}
		got := body[:min(size, len(body))]
		if _, err := io.ReadFull(in, got); err != nil {
			return err
		}
		if crc32.ChecksumIEEE(got) != want.crc {
			return errors.New("a reply has the wrong bytes")
		}
		replies.Add(1)
	}
	return nil
}

// readHeader returns the length of the body of a successful reply.
func readHeader(in *bufio.Reader) (size int, err error) {
	line, err := in.ReadSlice('\n')
	if err == nil && string(line) != "HTTP/1.1 200 OK\r\n" {
		return 0, fmt.Errorf("a reply begins %q", line)
	}
	const length = "Content-Length: "
	for err == nil && len(line) > len("\r\n") {
		if len(line) > len(length) && string(line[:len(length)]) == length {
			size, _ = strconv.Atoi(string(line[len(length) : len(line)-2]))
		}
		line, err = in.ReadSlice('\n')
	}
	return size, err
}
