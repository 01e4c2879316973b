package cache_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/kernelc/kernelc/cache"
)

// However many processes run this at once, one of them makes the record.
func ExampleTier() {
	path, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(path)

	ctx := context.Background()
	tier := cache.NewTier("local", cache.NewDir(cache.DirConfig{Path: path, MaxSize: 1 << 30}), nil)
	key := cache.Key(sha256.Sum256([]byte("all that the result depends on")))

	result := func() ([]byte, error) {
		if data, err := tier.Get(ctx, key); err == nil {
			return data, nil
		}
		unlock, err := tier.Lock(ctx, key)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if data, err := tier.Get(ctx, key); err == nil {
			return data, nil
		}
		fmt.Println("making it")
		data := []byte("result")
		return data, tier.Put(ctx, key, data)
	}
	for range 2 {
		data, err := result()
		fmt.Println(string(data), err)
	}
	// Output:
	// making it
	// result <nil>
	// result <nil>
}

func ExampleSeal() {
	record := cache.Seal(cache.Key{1}, []byte("a cubin"))
	data, _ := cache.Unseal(cache.Key{1}, record)
	_, err := cache.Unseal(cache.Key{2}, record)
	fmt.Println(string(data), errors.Is(err, cache.ErrDamaged))
	// Output: a cubin true
}

func ExampleWriteBundle() {
	var bundle bytes.Buffer
	if err := cache.WriteBundle(&bundle, map[cache.Key][]byte{{1}: []byte("a cubin")}); err != nil {
		log.Fatal(err)
	}
	records, err := cache.ReadBundle(&bundle, 1<<30)
	fmt.Println(string(records[cache.Key{1}]), err)
	// Output: a cubin <nil>
}

func ExampleDefaultDirs() {
	node, shared := cache.DefaultDirs(os.Environ(), nil)
	fmt.Println("node tier:", node, "shared tier:", shared)
}

func ExampleSlots() {
	slots := cache.NewSlots(cache.SlotsConfig{})
	release, err := slots.Acquire(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	defer release()
	fmt.Println("one of at most", slots.Count(), "compiles on this node")
}
