package crash

import _ "embed"

//go:embed handler/amd64.so
var library string
