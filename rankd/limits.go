package rankd

// filesPerStart is the most that the daemon opens for a rank that starts: four
// pipes or sockets, with the rank's ends, and its connection for PMIx.
const filesPerStart = 9

// followLimits raises the limits of the ranks to come to the head's.
func (d *daemon) followLimits() {
	for _, s := range d.limits.Follow(d.Limits) {
		d.log.Debug("ranks get a lower limit than the head has; raise the host's hard limit (ulimit -H"+s.Flag+")",
			"limit", s.Name, "head", s.Head, "ranks", s.Host)
	}
}
