package remote_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"os"

	"github.com/kernelc/kernelc/cache"
	"github.com/kernelc/kernelc/cache/remote"
)

// Two jobs want the same record, and the first to get its lease makes it.
func Example() {
	path, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(path)
	dir := cache.NewDir(cache.DirConfig{Path: path})
	handler, err := remote.NewHandler(remote.HandlerConfig{Store: dir, Tokens: []string{"a-long-random-word"}})
	check(err)
	server := httptest.NewServer(handler)
	defer server.Close()

	job := func(ctx context.Context, key cache.Key) string {
		client, err := remote.New(remote.Config{URL: server.URL, Token: "a-long-random-word"})
		check(err)
		defer client.Close()
		unlock, err := client.Lock(ctx, key)
		check(err)
		defer unlock()

		data, err := client.Get(ctx, key)
		if errors.Is(err, cache.ErrNotFound) {
			check(client.Put(ctx, key, []byte("saxpy")))
			return "made saxpy"
		}
		check(err)
		return "found " + string(data)
	}
	key := sha256.Sum256([]byte("all that saxpy depends on"))
	fmt.Println(job(context.Background(), key))
	fmt.Println(job(context.Background(), key))
	// Output:
	// made saxpy
	// found saxpy
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
