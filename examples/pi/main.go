// Pi computes π on several ranks, which exchange their sums through PMI.
//
//	golaunch -np 4 go run ./examples/pi
package main

import (
	"fmt"
	"log"
	"strconv"

	"github.com/golaunch/golaunch/pmi/worker"
)

const steps = 10_000_000

func main() {
	w, err := worker.Join()
	if err != nil {
		log.Fatal(err)
	}
	defer w.Finish(&err) // tells the head of an error or a panic
	err = integrate(w)
}

// integrate sums 4/(1+x²) from 0 to 1, with each rank taking its share of the steps.
func integrate(w *worker.Worker) error {
	var mine float64
	for i := w.Rank(); i < steps; i += w.Size() {
		x := (float64(i) + 0.5) / steps
		mine += 4 / (1 + x*x) / steps
	}
	parts, err := w.Allgather(strconv.AppendFloat(nil, mine, 'g', -1, 64))
	if err != nil {
		return err
	}
	var pi float64
	for _, part := range parts {
		x, err := strconv.ParseFloat(string(part), 64)
		if err != nil {
			return err
		}
		pi += x
	}
	fmt.Printf("rank %d of %d: my part is %.6f, and pi is %.9f\n", w.Rank(), w.Size(), mine, pi)
	return nil
}
