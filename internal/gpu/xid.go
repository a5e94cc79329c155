package gpu

// An Xid is an error that the driver has raised for a GPU. It names no process.
type Xid struct {
	GPU  string // the Device's ID
	Text string // its number, what that means, the GPU, and what to try
}
