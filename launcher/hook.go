package launcher

// Command tells the golaunch command how it can log in again, should the head be killed.
func (r *remoteShell) Command() []string { return r.argv }
