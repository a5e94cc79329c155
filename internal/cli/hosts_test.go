package cli

import "github.com/golaunch/golaunch/internal/testenv"

func init() { testenv.NoNameServer() }
