//go:build linux

package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"time"
)

func random(args []string) error {
	size, err := strconv.ParseInt(args[0], 10, 64)
	if err != nil {
		return err
	}
	_, err = io.CopyN(os.Stdout, rand.NewChaCha8([32]byte{}), size)
	return err
}

// digest pauses after each mebibyte, long enough for the pipes to fill.
func digest([]string) error {
	hash := sha256.New()
	var size int64
	for {
		n, err := io.CopyN(hash, os.Stdin, 1<<20)
		size += n
		if errors.Is(err, io.EOF) {
			fmt.Printf("%d %x\n", size, hash.Sum(nil))
			return nil
		}
		if err != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// flood writes lines of "RANK NUMBER LENGTH" and LENGTH times the rank's
// letter, then "RANK NUMBER 0 " to close. Its writes ignore line ends, as
// those of C's stdio do.
//
// It makes the file stalled.RANK once a write has blocked for a second, or
// else when it is done.
func flood(args []string) error {
	size, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	mark := func() error { return os.WriteFile(fmt.Sprint("stalled.", rank), nil, 0o644) }
	stall := time.AfterFunc(time.Second, func() { _ = mark() }) // the last call reports

	const block = 8191
	letters := bytes.Repeat([]byte{'a' + byte(rank%26)}, 1<<20-32)
	var pending bytes.Buffer
	number := 0
	for ; size > 0; number++ {
		length := 1 + number*37%3000
		if number%2000 == 500 {
			length = len(letters) // just within the longest line that is kept whole
		}
		fmt.Fprintf(&pending, "%d %d %d %s\n", rank, number, length, letters[:length])
		size -= length
		for pending.Len() >= block {
			stall.Reset(time.Second)
			if _, err := os.Stdout.Write(pending.Next(block)); err != nil {
				return err
			}
		}
	}
	fmt.Fprintf(&pending, "%d %d 0 \n", rank, number)
	if _, err := pending.WriteTo(os.Stdout); err != nil {
		return err
	}
	return mark()
}
