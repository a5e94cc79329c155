package control

import "slices"

// This file keeps the place of a rank that has crashed among the failures. Its
// Exited comes only with its stack, and meanwhile its peers or a time limit may fail.

// keepPlace is called when the head hears that k has crashed.
func (a *attempt) keepPlace(k *Rank) {
	a.places++
	k.place, k.endedAtCrash = a.places, a.ended
	k.noteCrash()
	for _, f := range slices.Backward(a.failures) {
		if f.place != 0 {
			break
		}
		f.place = k.place
	}
}

// awaitsStack reports whether some rank has crashed, and its Exited has yet to come.
func (a *attempt) awaitsStack() bool {
	if a.places == 0 {
		return false
	}
	for k := range a.ranks {
		if k.awaitsStack() {
			return true
		}
	}
	return false
}

func (k *Rank) awaitsStack() bool { return k.place != 0 && k.State == RankRunning }

// takePlace moves the failure of k, if that is the latest, to the place that was kept.
func (a *attempt) takePlace(k *Rank) {
	last := len(a.failures) - 1
	if k.place == 0 || last < 0 || a.failures[last] != k.Failure || k.Failure.place != 0 {
		return
	}
	i := slices.IndexFunc(a.failures, func(f *Failure) bool { return f.place == 0 || f.place > k.place })
	k.Failure.place = k.place
	a.failures = slices.Insert(a.failures[:last], i, k.Failure)
}
