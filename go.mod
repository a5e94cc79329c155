module github.com/golaunch/golaunch

go 1.26.0

require (
	github.com/NVIDIA/go-nvml v0.13.4-1
	github.com/hashicorp/yamux v0.1.2
	github.com/klauspost/compress v1.20.5
	golang.org/x/crypto v0.60.0
	golang.org/x/net v0.63.0
	golang.org/x/sys v0.50.0
	golang.org/x/term v0.48.0
	golang.org/x/text v0.45.0
)

require github.com/google/uuid v1.6.0 // indirect
