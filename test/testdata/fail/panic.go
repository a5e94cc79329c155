// Panic dies of a run-time error.
package main

import "os"

func pickShard(shards []string) string { return shards[len(os.Args)+6] }

func main() { println(pickShard(make([]string, 3))) }
